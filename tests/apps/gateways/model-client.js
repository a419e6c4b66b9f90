"use strict";
// model-client.js does what model_client.py does.

const { Anthropic } = require("@anthropic-ai/sdk");
const { OpenAI } = require("openai");

const [api, url, ...keys] = process.argv.slice(2);
const call = { model: "small-1", max_tokens: 8, messages: [{ role: "user", content: "hi" }] };

async function stream(apiKey) {
  if (api === "anthropic") {
    return new Anthropic({ baseURL: url, apiKey }).messages.stream(call).finalText();
  }
  const { completions } = new OpenAI({ baseURL: `${url}/v1`, apiKey }).chat;
  let text = "";
  for await (const chunk of await completions.create({ ...call, stream: true })) {
    text += chunk.choices[0].delta.content ?? "";
  }
  return text;
}

async function main() {
  for (const key of keys) {
    const result = await stream(key).catch((error) => {
      if (!error.status) throw error;
      return [error.constructor.name, (error.error.error ?? error.error).type];
    });
    console.log(JSON.stringify(result));
  }
}

main();
