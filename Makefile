# A thin layer over CMake. Each target first installs the Debian packages that it lacks.
BUILD ?= build/default
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

# $(call build,OPTIONS) configures and builds in $(BUILD).
build = cmake -S . -B $(BUILD) --log-level=WARNING $(1) $(CMAKE_FLAGS) && cmake --build $(BUILD) -j $(JOBS)
EVERYTHING = -DPENSTOCK_TESTS=ON -DPENSTOCK_NGINX=ON

.PHONY: all run nginx-module test bench fuzz soak deb lint format install clean

all:
	@tools/need build
	$(call build)

run: all
	@echo
	@echo "Serving examples/rules.yaml until Ctrl-C. From another terminal, try this six times:"
	@echo "    curl -i -X POST localhost:4290/login"
	@echo
	$(BUILD)/penstock serve examples/rules.yaml

nginx-module:
	@tools/need build nginx
	$(call build,-DPENSTOCK_NGINX=ON)
	install -D -m 644 -t build/nginx $(BUILD)/nginx/ngx_http_penstock_module.so

test:
	@tools/need build nginx python test
	$(call build,$(EVERYTHING))
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j $(JOBS) $(CTEST_FLAGS)
	@grep -h "\.\.\. skipped" $(BUILD)/Testing/Temporary/LastTest.log || true

bench:
	@tools/need build nginx python test bench
	$(call build,$(EVERYTHING))
	python3 bench/run.py $(BUILD) $(ONLY)

fuzz:
	fuzz/run 300

soak:
	@tools/need build nginx python test bench
	$(call build,$(EVERYTHING))
	cd tests/e2e && PENSTOCK_BUILD=$(abspath $(BUILD)) python3 -B -m unittest soak*.py

# The packages are built from a copy, and land in build/deb.
deb:
	@tools/need build nginx deb
	rm -rf build/deb && mkdir -p build/deb/source
	git ls-files -co --exclude-standard | xargs cp --parents -t build/deb/source
	cd build/deb/source && dpkg-buildpackage --build=binary --no-sign
	lintian --fail-on error build/deb/*.changes

lint:
	tools/lint

format:
	git ls-files -co --exclude-standard '*.[ch]' | xargs clang-format -i

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf build
