# A thin layer over CMake. Each target first installs the Debian packages that it lacks.
BUILD ?= build/default
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
# Many tests spend most of their time waiting.
TEST_JOBS ?= $(shell expr 3 \* $(JOBS))
# For each target of the fuzzer.
FUZZ_SECONDS ?= 300
MAKEFLAGS += --no-print-directory

# $(call build,OPTIONS) configures and builds in $(BUILD).
build = cmake -S . -B $(BUILD) --log-level=WARNING $(1) $(CMAKE_FLAGS) && cmake --build $(BUILD) -j $(JOBS)
# BINDINGS=OFF leaves out the packages for other languages, whose runtimes have no sanitizers.
BINDINGS ?= ON
EVERYTHING = -DPENSTOCK_TESTS=ON -DPENSTOCK_NGINX=ON -DPENSTOCK_PYTHON=$(BINDINGS) -DPENSTOCK_NODE=$(BINDINGS)

.PHONY: all run traffic spike nginx-module test bench fuzz soak deb packages lint format install clean

all:
	@tools/need build
	$(call build)

run: all
	@echo
	@echo "Serving examples/rules.yaml until Ctrl-C. From another terminal, try this six times:"
	@echo "    curl -i -X POST localhost:4290/login"
	@echo "See who is refused at http://localhost:4291/, and bring that page to life with: make traffic"
	@echo
	$(BUILD)/penstock serve examples/rules.yaml

traffic:
	@tools/need python
	python3 tools/send_traffic.py

spike:
	@tools/need build nginx python spike
	$(call build,-DPENSTOCK_NGINX=ON)
	@python3 -B bench/spike.py $(BUILD) $(PORT)

nginx-module:
	@tools/need build nginx
	$(call build,-DPENSTOCK_NGINX=ON)
	install -D -m 644 -t build/nginx $(BUILD)/nginx/ngx_http_penstock_module.so

test:
	@tools/need build nginx python test bindings
	@tools/need-npm
	$(call build,$(EVERYTHING))
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j $(TEST_JOBS) $(CTEST_FLAGS)
	@grep -h "\.\.\. skipped" $(BUILD)/Testing/Temporary/LastTest.log || true

bench:
	@tools/need build nginx python test bindings bench
	@tools/need-npm
	@tools/need-conda limits flask-limiter redis-py
	@INTO=build/litellm tools/need-conda litellm apscheduler backoff boto3 cryptography email-validator \
		fastapi orjson pyjwt python-multipart pyyaml rich uvicorn uvloop websockets
	$(call build,$(EVERYTHING))
	python3 bench/run.py $(BUILD) $(ONLY)

fuzz:
	fuzz/run $(FUZZ_SECONDS)

soak:
	@tools/need build nginx python test bindings bench
	$(call build,$(EVERYTHING))
	cmake --build $(BUILD) --target heap-meter
	cd tests/e2e && PENSTOCK_BUILD=$(abspath $(BUILD)) python3 -B -m unittest soak*.py

# The packages are built from a copy, and land in build/deb.
deb:
	@tools/need build nginx deb
	rm -rf build/deb && mkdir -p build/deb/source
	git ls-files -co --exclude-standard | xargs cp --parents -t build/deb/source
	cd build/deb/source && dpkg-buildpackage --build=binary --no-sign
	lintian --fail-on error build/deb/*.changes

# The wheels, the sdist and the npm package land in build/packages. TARGETS=x86_64-glibc builds fewer.
packages:
	tools/build-packages $(TARGETS)

lint:
	tools/lint

format:
	git ls-files -co --exclude-standard '*.[ch]' | xargs clang-format -i
	python3 tools/go-module.py
	git ls-files -co --exclude-standard '*.go' | xargs gofmt -w
	git ls-files -co --exclude-standard '*.js' '*.ts' | xargs build/npm/node_modules/.bin/prettier --print-width 100 --write --log-level warn

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf build
