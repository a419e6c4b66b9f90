"""The wheels and the sdist in build/packages, and pip's install from a git URL."""

import os
import shutil
import zipfile

from trial import PACKAGES, PYTHONS, ROOT, RUNTIMES, TARGETS, Trial, for_each


class WheelTrial(Trial):
    def install(self, *words, python=None):
        """pip and the build backend are pure Python, so any Python can borrow them."""
        tools = self.runtime("tools", "python")
        env = os.environ | {"PYTHONPATH": str(RUNTIMES / "tools/lib/python3.13/site-packages")}
        env["CMAKE_BUILD_PARALLEL_LEVEL"] = str(os.cpu_count())
        self.site = self.folder / "site"
        pip = [python or tools, "-m", "pip", "install", "--no-index", "--no-cache-dir"]
        self.build(*pip, "--no-build-isolation", "--target", self.site, *words, env=env)
        self.env["PYTHONPATH"] = str(self.site)

    def install_for(self, platform, python="3.10"):
        """Has pip choose among the packages as it would on that system."""
        version = python.removeprefix("python-")
        words = ["--platform", platform, "--python-version", version.removesuffix("t")]
        words += ["--abi", f"cp{version.replace('.', '')}", "--only-binary", ":all:"]
        self.install(*words, "--find-links", PACKAGES, "penstock")

    def check_readme(self, name):
        """Flask and gunicorn are pure Python, so one copy serves every version."""
        self.runtime("flask", "gunicorn")
        self.env["PYTHONPATH"] += f":{RUNTIMES}/flask/lib/python3.10/site-packages"
        self.provide("gunicorn", self.runtime(name, "python"), "-m", "gunicorn")
        self.check_first_example("python")


class Wheels(WheelTrial):
    EVERY_PYTHON = dict(
        oldest=[PYTHONS[0]], newest=[PYTHONS[-1]], t313=["python-3.13t"], t314=["python-3.14t"]
    )

    @for_each(**EVERY_PYTHON)
    def test_readme(self, name):
        self.install_for("manylinux_2_28_x86_64", name)
        self.check_readme(name)

    @for_each(**EVERY_PYTHON)
    def test_glibc_2_28(self, name):
        self.install_for("manylinux_2_28_x86_64", name)
        python = [*self.on_glibc_2_28("x86_64"), self.runtime(name, "python")]
        version = self.command(*python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
        self.assertEqual(version.stdout, "glibc 2.28\n")
        self.check_calls(python, "calls.py")

    def test_arm64(self):
        self.install_for("manylinux_2_28_aarch64")
        python = self.runtime("arm64-python", "python")
        self.check_calls([*self.on_glibc_2_28("aarch64"), python], "calls.py")

    @for_each(
        debian=["ssl/certs/ca-certificates.crt"],
        red_hat=["pki/ca-trust/extracted/pem/tls-ca-bundle.pem"],
        alpine=["ssl/cert.pem"],
        suse=["ssl/ca-bundle.pem"],
    )
    def test_certificates(self, place):
        """The program gets an /etc of its own, in which that is the only file."""
        self.install_for("manylinux_2_28_x86_64")
        url, bundle = self.tls_redis(), self.folder / "etc" / place
        bundle.parent.mkdir(parents=True)
        words = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
        words += ['mount --bind etc /etc; exec "$@"', "sh", self.runtime(PYTHONS[0], "python")]
        self.assertIn("does not verify", self.run_calls(words, "calls.py", url, status=1).stderr)
        shutil.copy(self.folder / "ca.pem", bundle)
        self.run_calls(words, "calls.py", url)
        self.env["SSL_CERT_FILE"] = str(self.folder / "none.pem")
        self.assertIn("does not verify", self.run_calls(words, "calls.py", url, status=1).stderr)

    def test_libcsv_can_be_rebuilt_as_its_notice_says(self):
        self.install_for("manylinux_2_28_x86_64")
        [notices] = self.site.glob("*.dist-info/licenses/bundled")
        self.command("sh", "-c", (notices / "NOTICE.txt").read_text().splitlines()[-1], cwd=notices)
        shutil.copy(notices / "libcsv.so.3", self.site / "penstock")
        self.check_calls([self.runtime(PYTHONS[0], "python")], "calls.py")

    def test_a_module_exports_nothing_but_its_entry(self):
        """So its OpenSSL cannot be mixed with the runtime's."""
        wheels = list(PACKAGES.glob("*linux*.whl"))
        self.assertEqual(len(wheels), 12)
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.folder / wheel.name)
            [module] = (self.folder / wheel.name).glob("penstock/_native*.so")
            names = self.command("nm", "-Dj", "--defined-only", module).stdout.split()
            self.assertEqual(set(names) - {"_init", "_fini"}, {"PyInit__native"}, wheel.name)

    @for_each(x86_64=["x86_64"], aarch64=["aarch64"])
    def test_musl_has_all_that_the_module_needs(self, cpu):
        """There is no Python for musl at hand, so its loader can only link the module."""
        self.install_for(f"musllinux_1_2_{cpu}")
        loader = [f"qemu-{cpu}", TARGETS / f"{cpu}-musl/sysroot/lib/libc.so", "--list"]
        done = self.command(*loader, self.site / "penstock/_native.abi3.so", status=127)
        self.assertIn("libcsv.so.3 => ", done.stdout)
        for line in done.stderr.splitlines():
            self.assertRegex(line, r": _?Py\w+: symbol not found")


class Elsewhere(WheelTrial):
    @for_each(mac=["macosx_15_0_arm64"], intel_mac=["macosx_12_0_x86_64"], windows=["win_amd64"])
    def test_the_package_installs_and_imports(self, platform):
        self.install_for(platform)
        self.assertEqual(list(self.site.rglob("*.so*")), [])
        python = self.runtime(PYTHONS[0], "python")
        self.command(python, "-c", "import penstock.asgi, penstock.wsgi", env=self.env)

    def test_no_wheel_hides_the_sdist_from_another_linux(self):
        with self.assertRaisesRegex(AssertionError, "No matching distribution"):
            self.install_for("linux_riscv64")


class FromSource(WheelTrial):
    def test_git_url(self):
        self.install(f"git+file://{ROOT}")
        site = self.env["PYTHONPATH"]
        for name in PYTHONS:
            self.env["PYTHONPATH"] = site
            self.check_readme(name)

    def test_sdist_on_a_free_threaded_python(self):
        python = self.runtime("python-3.14t", "python")
        self.install(*PACKAGES.glob("*.tar.gz"), python=python)
        self.check_calls([python], "calls.py")
