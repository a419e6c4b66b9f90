// Numbers, times, clients and errors, as the page writes them.

/** @import {Client} from "./api.js" */
import { ApiError } from "./api.js";

const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} noun */
export const countOf = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} unixSeconds */
export const dateAndTime = (unixSeconds) => DATE_AND_TIME.format(unixSeconds * 1000);

/** @param {number} exact seconds */
export function duration(exact) {
  const seconds = Math.ceil(exact);
  const parts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60];
  const words = parts.map((part, i) => `${Math.floor(part)}${["d", "h", "min", "s"][i]}`);
  const first = parts.findIndex((part, i) => part >= 1 || i === 3);
  return parts[first + 1] >= 1 ? `${words[first]} ${words[first + 1]}` : words[first];
}

/** @param {Client} client */
export const nameOf = (client) => client.client ?? client.fingerprint;

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof ApiError ? sentence(error.message) : "The server does not answer.";
