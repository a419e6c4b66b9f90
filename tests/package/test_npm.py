"""The npm package in build/packages, and npm's install from a git URL."""

import json
import tarfile

from trial import MODULES, NODES, PACKAGES, ROOT, TARGETS, Trial, for_each


class NpmTrial(Trial):
    def setUp(self):
        super().setUp()
        self.write("package.json", "{}")
        self.env |= {"DENO_NO_UPDATE_CHECK": "1"}
        self.package = self.folder / "node_modules/penstock"

    def tarball(self):
        [path] = PACKAGES.glob("*.tgz")
        return path

    def install(self, source=None):
        words = ["npm", "install", "--no-audit", "--no-fund", "--no-update-notifier"]
        words += ["--cache", self.folder / "cache", source or self.tarball()]
        self.build(*words, cwd=self.folder)

    def words_for(self, name):
        if name == "bun":
            return [min(MODULES.glob("@oven/bun-*/bin/bun")), "--no-install"]
        if name == "deno":
            return [self.runtime("deno", "deno"), "run", "--allow-all", "--unstable-detect-cjs"]
        return [self.runtime(name, "node")]

    def check_readme(self, name):
        for module in MODULES.iterdir():
            if not (link := self.package.with_name(module.name)).exists():
                link.symlink_to(module)
        self.provide("node", *self.words_for(name))
        self.check_first_example("node")


class Prebuilt(NpmTrial):
    EVERY_RUNTIME = dict(oldest=[NODES[0]], newest=[NODES[-1]], bun=["bun"], deno=["deno"])

    @for_each(**EVERY_RUNTIME)
    def test_readme(self, name):
        self.install()
        self.check_readme(name)

    @for_each(**EVERY_RUNTIME)
    def test_glibc_2_28(self, name):
        self.install()
        self.check_calls([*self.on_glibc_2_28("x86_64"), *self.words_for(name)], "calls.mjs")

    def test_arm64(self):
        self.install()
        bun = self.runtime("arm64-bun", "bun").parents[1] / "node_modules/@oven/bun-linux-aarch64"
        self.check_calls([*self.on_glibc_2_28("aarch64"), bun / "bin/bun"], "calls.mjs")

    @for_each(pnpm=["@pnpm/exe.*/pnpm"], bun=["@oven/bun-*/bin/bun"])
    def test_installed_by(self, pattern):
        self.command(
            min(MODULES.glob(pattern)), "add", self.tarball(), cwd=self.folder, env=self.env
        )
        self.check_calls(self.words_for(NODES[-1]), "calls.mjs")

    def test_it_has_no_script_and_installs_on_any_system(self):
        with tarfile.open(self.tarball()) as archive:
            fields = json.load(archive.extractfile("package/package.json"))
            self.assertIn("package/bindings/node/prebuilds/licenses/NOTICE.txt", archive.getnames())
        self.assertEqual(fields.keys() & {"scripts", "os", "cpu", "libc"}, set())

    @for_each(x86_64=["x86_64", "x64"], aarch64=["aarch64", "arm64"])
    def test_musl_has_all_that_the_addon_needs(self, cpu, arch):
        """There is no Node for musl at hand, so its loader can only link the addon."""
        self.install()
        loader = [f"qemu-{cpu}", TARGETS / f"{cpu}-musl/sysroot/lib/libc.so", "--list"]
        addon = self.package / f"bindings/node/prebuilds/linux-{arch}-musl/penstock.node"
        done = self.command(*loader, addon, status=127)
        self.assertIn("libcsv.so.3 => ", done.stdout)
        for line in done.stderr.splitlines():
            self.assertRegex(line, r": napi_\w+: symbol not found")

    def first_use(self, **process):
        """Returns the error of the first limiter, where `process` has these other values."""
        self.install()
        program = f"""
            for (const [name, value] of Object.entries({json.dumps(process)}))
              Object.defineProperty(process, name, {{ value }});
            const {{ Limiter }} = require("penstock");
            try {{ new Limiter("1/h") }} catch (error) {{ console.log(error.message) }}"""
        return self.command(*self.words_for(NODES[0]), "-e", program, cwd=self.folder).stdout

    def test_elsewhere_only_its_first_use_fails(self):
        self.assertIn("only on Linux, and this is darwin", self.first_use(platform="darwin"))
        self.assertRegex(self.first_use(arch="riscv64"), r"linux-riscv64-glibc.* node .*install.js")

    def test_a_runtime_that_is_linked_to_musl_gets_that_addon(self):
        source, program = self.write("main.c", "int main(void) {}"), self.folder / "main"
        self.command(TARGETS / "x86_64-musl/cc", "-o", program, source)
        self.assertIn("(linux-x64-musl)", self.first_use(execPath=str(program)))


class FromSource(NpmTrial):
    def test_git_url(self):
        self.install(f"git+file://{ROOT}")
        for name in (*NODES, "bun", "deno"):
            with self.subTest(name):
                self.check_readme(name)
