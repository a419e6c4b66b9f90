"use strict";
// The name that the default store has in an app without a rules file.

const { readFileSync, realpathSync } = require("node:fs");
const { dirname, join, sep } = require("node:path");

/**
 * @param {string} folder
 * @returns {string | undefined} from the nearest package.json that has a name
 */
function packageName(folder) {
  try {
    const { name } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8").trimStart());
    if (name && typeof name === "string") return name;
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ENOENT") {
      const message = `cannot read the app's name from ${folder}/package.json; give the option name`;
      throw new Error(message, { cause: error });
    }
  }
  return dirname(folder) === folder ? undefined : packageName(dirname(folder));
}

/** A script in node_modules is a tool that runs the app, such as Next.js, pm2 or Jest. */
function scriptFolder() {
  try {
    const script = realpathSync(require.main?.filename ?? process.argv[1]);
    return script.split(sep).includes("node_modules") ? undefined : dirname(script);
  } catch {
    return undefined;
  }
}

function appName() {
  const folder = scriptFolder();
  const name = (folder && packageName(folder)) ?? packageName(process.cwd());
  if (name) return name;
  throw new Error(
    "the app needs a name, for its store to be named after; give the option name, or put one in package.json",
  );
}

module.exports = { appName };
