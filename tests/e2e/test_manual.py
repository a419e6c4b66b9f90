"""The manual's commands print what it says they do, and its links lead somewhere."""

import re
import unittest

from support import BUILD, ROOT, SANITIZED
from transcripts import TranscriptCase

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_C_PROGRAMS = ["docs/library.md", "docs/embedding.md"]
WITH_NGINX_MODULE = ["docs/nginx.md", "docs/sell-an-api.md", "docs/budget-a-model.md"]


class Transcripts(TranscriptCase):
    """There is a test for each page that has a transcript."""

    def install(self):
        prefix = self.folder / "prefix"
        self.command("cmake", "--install", BUILD, "--prefix", prefix)
        lib = next(prefix.rglob("libpenstock.so")).parent
        self.env |= {
            "PKG_CONFIG_PATH": f"{lib}/pkgconfig",
            "LD_LIBRARY_PATH": str(lib),
            "CMAKE_PREFIX_PATH": str(prefix),
        }

    def check_page(self, page):
        for name in ("curl", "jq", "nginx", "redis-server", "ruby", "php"):
            if re.search(rf"^(\$|.* \|) {name} ", (ROOT / page).read_text(), re.M):
                self.program(name)
        if SANITIZED and page in WITH_C_PROGRAMS + WITH_NGINX_MODULE:
            self.skipTest("a sanitized library needs its runtime")
        if page in WITH_C_PROGRAMS:
            self.install()
        self.follow(page)


for path in PAGES:
    if "```console" in path.read_text():
        setattr(
            Transcripts,
            f"test_{path.stem.lower().replace('-', '_')}",
            lambda self, path=path: self.check_page(str(path.relative_to(ROOT))),
        )


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


class Links(unittest.TestCase):
    def test_every_link_leads_to_a_file_and_a_heading(self):
        for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("bindings/*/README.md")]:
            for name, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose(page)):
                with self.subTest(page=page.name, link=f"{name}#{anchor}"):
                    target = page.parent / name if name else page
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(target))

    def test_the_readme_leads_to_every_page(self):
        readme = (ROOT / "README.md").read_text()
        self.assertEqual(
            [page.name for page in PAGES[1:] if f"](docs/{page.name}" not in readme], []
        )

    def test_every_page_that_another_file_names_exists(self):
        folders = [
            "bindings",
            "debian",
            "deploy",
            "examples",
            "include",
            "man",
            "nginx",
            "proxies",
            "src",
        ]
        files = [
            path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file()
        ]
        named = {
            (str(path.relative_to(ROOT)), name.decode())
            for path in files
            for name in re.findall(rb"(?:docs|doc/penstock)/([a-z-]+\.md)", path.read_bytes())
            if "node_modules" not in path.parts
        }
        self.assertIn(("man/penstock.yaml.5.scd", "rules.md"), named)
        self.assertEqual([pair for pair in named if not (ROOT / "docs" / pair[1]).exists()], [])
