"use strict";
// Builds the addon, unless the package has one that loads here.
//
// npm runs this before it packs the package, which includes an install from git. It is not an
// install script, because pnpm and Bun do not run those.

const { execFileSync } = require("node:child_process");
const { mkdtempSync, rmSync } = require("node:fs");
const { cpus, tmpdir } = require("node:os");
const { join } = require("node:path");

function loads() {
  try {
    return Boolean(require("./lib/addon"));
  } catch {
    return false;
  }
}

/** @param {string[]} words */
function cmake(...words) {
  execFileSync("cmake", words, { stdio: "inherit" });
}

if (process.platform === "linux" && !loads()) {
  const folder = mkdtempSync(join(tmpdir(), "penstock-"));
  const options = ["NODE=ON", "COMMAND=OFF", "INSTALL=OFF", `NODE_PROGRAM=${process.execPath}`];
  try {
    cmake(
      "-S",
      join(__dirname, "../.."),
      "-B",
      folder,
      "-DCMAKE_BUILD_TYPE=Release",
      ...options.map((each) => `-DPENSTOCK_${each}`),
    );
    cmake("--build", folder, "--target", "penstock-node", "--parallel", String(cpus().length || 1));
    cmake("--install", folder, "--component", "node", "--strip", "--prefix", __dirname);
  } catch {
    console.error(
      "Penstock's addon could not be built. It needs Linux, a C compiler, CMake, pkg-config, and the development files of hiredis, libyaml, libcsv and OpenSSL 3.",
    );
    process.exitCode = 1;
  } finally {
    rmSync(folder, { recursive: true });
  }
}
