"""libpenstock in a program that has set a Turkish locale.

There the lower case of "I" is not "i", the decimal mark is a comma, and libc speaks Turkish.
"""

import unittest

from support import BUILD, SANITIZED, Case

PROGRAM = """
import ctypes, locale, sys

locale.setlocale(locale.LC_ALL, "")
assert ctypes.CDLL(None).strcasecmp(b"I", b"i") != 0
library = ctypes.CDLL(sys.argv[1])
library.penstock_store_open.restype = ctypes.c_void_p
library.penstock_limit_format.restype = ctypes.c_char_p
limit, text, error = (ctypes.create_string_buffer(512) for _ in range(3))
if "/" in sys.argv[2].partition(":")[0]:
    works = library.penstock_limit_parse(sys.argv[2].encode(), limit, error) == 0
    result = library.penstock_limit_format(limit, text)
else:
    works, result = library.penstock_store_open(sys.argv[2].encode(), error), b"opened"
print(ascii(result if works else error.raw[4:].rstrip(b"\\0"))[2:-1])
"""


@unittest.skipIf(SANITIZED, "a sanitized library needs its runtime")
class Turkish(Case):
    def test_limits_urls_and_messages_are_as_in_any_other_locale(self):
        self.command("localedef", "-i", "tr_TR", "-f", "ISO-8859-9", self.folder / "tr_TR")
        env = {"PATH": "/usr/bin:/bin", "LOCPATH": str(self.folder), "LC_ALL": "tr_TR"}
        cases = {
            "5000/1.5MIN SLIDING-WINDOW": "5000/90s sliding-log",
            "memory:?SIZE=1MIB": "opened",
            "FILE:state?size=256KIB": "opened",
            "file:/": 'cannot open "/": Is a directory',
        }
        for text, expected in cases.items():
            with self.subTest(text):
                words = ["python3", "-c", PROGRAM, BUILD / "libpenstock.so", text]
                done = self.command(*words, env=env, cwd=self.folder)
                self.assertEqual(done.stdout.strip(), expected)
