"""The package for macOS and Windows has no penstock._native. Importing this supplies a stand-in."""

import importlib
import sys

try:
    importlib.import_module("._native", __package__)
except ModuleNotFoundError:
    sys.modules[f"{__package__}._native"] = importlib.import_module("._absent", __package__)
