#include "metering/apis.h"

#include "base/numbers.h"

#define PATH(text)             \
    {                          \
        text, sizeof(text) - 1 \
    }

const struct usage_row usage_rows[] = {
    {OPENAI_CHAT, INPUT, PATH("usage.prompt_tokens")},
    {OPENAI_CHAT, CACHED_OF_INPUT, PATH("usage.prompt_tokens_details.cached_tokens")},
    {OPENAI_CHAT, WRITTEN_OF_INPUT, PATH("usage.prompt_tokens_details.cache_write_tokens")},
    {OPENAI_CHAT, OUTPUT, PATH("usage.completion_tokens")},
    {OPENAI_CHAT, CHOICES, PATH("choices")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.text")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.message.content")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.message.tool_calls.function.arguments")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.content")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.refusal")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.reasoning")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.reasoning_content")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.function_call.arguments")},
    {OPENAI_CHAT, OUTPUT_TEXT, PATH("choices.delta.tool_calls.function.arguments")},

    {OPENAI_RESPONSES, INPUT, PATH("usage.input_tokens")},
    {OPENAI_RESPONSES, CACHED_OF_INPUT, PATH("usage.input_tokens_details.cached_tokens")},
    {OPENAI_RESPONSES, WRITTEN_OF_INPUT, PATH("usage.input_tokens_details.cache_write_tokens")},
    {OPENAI_RESPONSES, OUTPUT, PATH("usage.output_tokens")},
    {OPENAI_RESPONSES, INPUT, PATH("response.usage.input_tokens")},
    {OPENAI_RESPONSES, CACHED_OF_INPUT, PATH("response.usage.input_tokens_details.cached_tokens")},
    {OPENAI_RESPONSES, WRITTEN_OF_INPUT,
     PATH("response.usage.input_tokens_details.cache_write_tokens")},
    {OPENAI_RESPONSES, OUTPUT, PATH("response.usage.output_tokens")},
    {OPENAI_RESPONSES, OUTPUT_TEXT, PATH("delta")},
    {OPENAI_RESPONSES, OUTPUT_TEXT, PATH("output.content.text")},

    {ANTHROPIC, INPUT, PATH("usage.input_tokens")},
    {ANTHROPIC, CACHED_BESIDE_INPUT, PATH("usage.cache_read_input_tokens")},
    {ANTHROPIC, WRITTEN_BESIDE_INPUT, PATH("usage.cache_creation_input_tokens")},
    {ANTHROPIC, OUTPUT, PATH("usage.output_tokens")},
    {ANTHROPIC, INPUT, PATH("message.usage.input_tokens")},
    {ANTHROPIC, CACHED_BESIDE_INPUT, PATH("message.usage.cache_read_input_tokens")},
    {ANTHROPIC, WRITTEN_BESIDE_INPUT, PATH("message.usage.cache_creation_input_tokens")},
    {ANTHROPIC, OUTPUT, PATH("message.usage.output_tokens")},
    {ANTHROPIC, OUTPUT_TEXT, PATH("content.text")},
    {ANTHROPIC, OUTPUT_TEXT, PATH("delta.text")},
    {ANTHROPIC, OUTPUT_TEXT, PATH("delta.thinking")},
    {ANTHROPIC, OUTPUT_TEXT, PATH("delta.partial_json")},

    {GEMINI, INPUT, PATH("usageMetadata.promptTokenCount")},
    {GEMINI, MORE_INPUT, PATH("usageMetadata.toolUsePromptTokenCount")},
    {GEMINI, CACHED_OF_INPUT, PATH("usageMetadata.cachedContentTokenCount")},
    {GEMINI, OUTPUT, PATH("usageMetadata.candidatesTokenCount")},
    {GEMINI, MORE_OUTPUT, PATH("usageMetadata.thoughtsTokenCount")},
    {GEMINI, OUTPUT_TEXT, PATH("candidates.content.parts.text")},

    {OLLAMA, INPUT, PATH("prompt_eval_count")},
    {OLLAMA, OUTPUT, PATH("eval_count")},
    {OLLAMA, OUTPUT_TEXT, PATH("response")},
    {OLLAMA, OUTPUT_TEXT, PATH("thinking")},
    {OLLAMA, OUTPUT_TEXT, PATH("message.content")},
    {OLLAMA, OUTPUT_TEXT, PATH("message.thinking")},
};

_Static_assert(COUNT_OF(usage_rows) < 64, "a set of rows has a bit for each");

const uint64_t all_usage_rows = (UINT64_C(1) << COUNT_OF(usage_rows)) - 1;
