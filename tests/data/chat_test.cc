// Tests how conversations are rendered by chat templates, and which of their tokens are trained on.
#include "data/data_files.h"

namespace grappe::test {
namespace {

using testing::HasSubstr;

constexpr std::string_view kTemplate =
    "{% if tools %}T:{{ tools | tojson }}{% endif %}{% for m in messages %}<{{ m.role }}>"
    "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}{% endfor %}<|endoftext|> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}";

class Conversations : public DataFiles {
 protected:
  Conversations() { encoding.chat = {.source = std::string(kTemplate), .origin = "m"}; }

  std::string shown(std::string_view record, const std::string& settings = "") {
    return records_of(write(fmt::format("{}.jsonl", ++count_), Json::parse(record).dump()),
                      settings);
  }

 private:
  int count_ = 0;
};

TEST_F(Conversations, EveryFormGivesTheSameText) {
  const std::string expected = "<system>s$ <user>q\ni$ <assistant>[a$] ";
  for (
      const char* record : {
          R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "q\ni"},
                            {"role": "assistant", "content": "a", "tool_calls": null}], "text": "t"})",
          R"({"system": "s", "conversations": [{"from": "human", "value": "q\ni"}, {"from": "gpt", "value": "a"}]})",
          R"({"system": "s", "messages": [{"role": "User", "content": [{"type": "text", "text": "q\n"},
               {"type": "text", "text": "i"}]}, {"role": "assistant", "content": [{"type": "text", "text": "a"}]}]})",
          R"({"prompt": [{"role": "system", "content": "s"}, {"role": "user", "content": "q\ni"}],
               "completion": [{"role": "assistant", "content": "a"}]})",
          R"({"messages": [{"role": "developer", "content": "s"}, {"role": "user", "content": "q\ni"},
                            {"role": "assistant", "content": "a"}]})",
          R"({"system": "s", "instruction": "q", "input": "i", "output": "a"})"})
    EXPECT_EQ(shown(record), expected) << record;
  write("a.csv", R"(System,chat
s,"[{""role"": ""user"", ""content"": ""q\ni""}, {""role"": ""assistant"", ""content"": ""a""}]")");
  EXPECT_EQ(records_of("a.csv", "field = 'chat'"), expected);
  EXPECT_EQ(
      shown(
          R"({"system": "s", "prompt": "q\ni", "rejected": [], "chosen": [{"role": "user", "content": "q\ni"},
                      {"role": "assistant", "content": "a"}]})",
          "completion_field = 'chosen'"),
      expected);
}

TEST_F(Conversations, ToolsCallsAndResultsReachTheTextOnce) {
  const std::string expected =
      R"(T:[{"type": "function", "function": {"name": "f"}}]<user>q$ <assistant>[f{"x": "y"}$] <tool>r$ <assistant>[a$] )";
  EXPECT_EQ(shown(R"({"tools": [{"name": "f"}], "messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":\"y\"}"}}]},
      {"role": "tool", "content": "r"}, {"role": "assistant", "content": "a"}]})"),
            expected);
  EXPECT_EQ(
      shown(R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "q"},
      {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": \"y\"}}"},
      {"from": "observation", "value": "r"}, {"from": "gpt", "value": "a"}]})"),
      expected);
}

TEST_F(Conversations, TurnsThatAreMarkedOrEmptyOrInThePromptAreNotTrained) {
  const std::string expected = "<user>q$ <assistant>5$ <user>no$ <assistant>[4$] ";
  const std::string start =
      R"({"role": "user", "content": "q"}, {"role": "assistant", "content": "5")";
  const std::string no = R"(}, {"role": "user", "content": "no"})";
  const std::string four = R"({"role": "assistant", "content": "4"})";
  const std::string weighted =
      R"({"messages": [)" + start + R"(, "weight": 0)" + no + ", " + four + "]}";
  EXPECT_EQ(shown(weighted), expected);
  EXPECT_EQ(shown(R"({"prompt": [)" + start + no + R"(], "completion": [)" + four + "]}"),
            expected);
  EXPECT_EQ(
      shown(
          R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": " "}]})"),
      "");
  EXPECT_EQ(shown(R"({"prompt": "q", "completion": "a", "label": false})"), "");
  EXPECT_EQ(shown(R"({"prompt": "q", "completion": "a", "label": true})"), "q[a$]");

  encoding.chat.source =
      "{% for m in messages %}<{{ m.role }}>{% if m.role == 'user' %}{{ m.content }}<|endoftext|>"
      "{% else %}{% generation %}{{ m.content }}<|endoftext|>{% endgeneration %}{% endif %} {% "
      "endfor %}";
  EXPECT_EQ(shown(weighted), expected);
}

TEST_F(Conversations, WhatDecidesTheTrainingIsHonouredOrRefused) {
  const auto with_message = [&](std::string_view message) {
    return shown(
        fmt::format(R"({{"messages": [{{"role": "user", "content": "q"}}, {}]}})", message));
  };
  EXPECT_REJECTED(with_message(R"({"role": "assistant", "content": "a", "weight": 0.5})"),
                  "write 1 or 0");
  EXPECT_REJECTED(with_message(R"({"role": "narrator", "content": "a"})"),
                  "message 2 of \"messages\" has the role \"narrator\"");
  EXPECT_REJECTED(with_message(R"({"role": "assistant", "text": "a"})"), "but no \"content\"");
  EXPECT_REJECTED(with_message(R"({"role": "user", "content": [{"type": "image_url"}]})"),
                  "text alone");
  EXPECT_REJECTED(shown(R"({"messages": "[{'role': 'user', 'content': 'q'}]"})"), "json.dumps");
  EXPECT_REJECTED(shown(R"({"prompt": "q", "completion": "a", "label": 0})"),
                  "may mark a bad answer");
}

TEST_F(Conversations, EveryFormOfAPairGivesTheSameTexts) {
  const auto turn = [](const char* role, const char* text) {
    return Json{{"role", role}, {"content", text}};
  };
  const Json question = turn("user", "q");
  const Json good = turn("assistant", "a");
  const Json bad = turn("assistant", "b");
  const auto list = [](const auto&... turns) { return Json::array({turns...}); };
  for (const Json& record : std::vector<Json>{
           {{"prompt", list(question)}, {"chosen", list(good)}, {"rejected", list(bad)}},
           {{"prompt", list(question)}, {"chosen", "a"}, {"rejected", "b"}},
           {{"chosen", list(question, good)}, {"rejected", list(question, bad)}},
           {{"prompt", "q"},
            {"chosen", list(question, good)},
            {"rejected", list(question, bad)},
            {"messages", list(question, good)}},
           {{"instruction", "q"}, {"input", ""}, {"chosen", "a"}, {"rejected", "b"}},
           {{"conversations", list(question)}, {"chosen", good}, {"rejected", bad}}}) {
    EXPECT_EQ(shown(record.dump()), "<user>q$ <assistant>[a$ ]\n<user>q$ <assistant>[b$ ]")
        << record;
  }
  // Turns that both have are the prompt.
  EXPECT_EQ(shown(Json{{"chosen", list(question, bad, question, good)},
                       {"rejected", list(question, bad, question, bad)}}
                      .dump()),
            "<user>q$ <assistant>b$ <user>q$ <assistant>[a$ ]\n"
            "<user>q$ <assistant>b$ <user>q$ <assistant>[b$ ]");
  for (const char* record : {R"({"prompt": "Q:", "chosen": " é", "rejected": " è"})",
                             R"({"chosen": "Q: é", "rejected": "Q: è"})"})
    EXPECT_EQ(shown(record), "Q:[ é$]\nQ:[ è$]") << record;
  const char* other_name = R"({"question": "Q:", "chosen": "a", "rejected": "b"})";
  EXPECT_REJECTED(shown(other_name), "Name its prompt in data.prompt_field");
  EXPECT_EQ(shown(other_name, "prompt_field = 'question'"), "Q:[a$]\nQ:[b$]");
  EXPECT_EQ(
      shown(R"({"prompt": "q", "chosen": "a", "rejected": "b"})", "completion_field = 'chosen'"),
      "q[a$]");
}

TEST_F(Conversations, TextThatTheTemplateDropsIsTrainedApartOrRefused) {
  const std::string_view chat = R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "<think>t</think>a"}, {"role": "user", "content": "r"},
      {"role": "assistant", "content": "<think>u</think>b"}]})";
  encoding.chat.source =
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content if loop.last else "
      "m.content.split('</think>')[-1] }}"
      "<|endoftext|>{% endfor %}";
  EXPECT_EQ(shown(chat), "u:q$a:[<think>t</think>a$]\nu:q$a:a$u:r$a:[<think>u</think>b$]");
  encoding.chat.source = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}";
  EXPECT_REJECTED(shown(chat),
                  ".jsonl:1: the chat template of m leaves out the reasoning of message 4");
  EXPECT_REJECTED(shown(R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "tool_calls": [{"name": "f"}]}]})"),
                  "leaves out the tool calls of message 2");
  EXPECT_THAT(
      notes_of(
          write("a.jsonl", R"({"tools": [{"name": "look"}], "instruction": "q", "output": "a"})")),
      HasSubstr("leaves out the tools or an untrained turn's text in 1 conversation"));
}

TEST_F(Conversations, ATemplateWithoutALoopOverMessagesOrAnEndTokenStillWorks) {
  encoding.chat.source =
      "{% for i in range(messages | length) %}{{ ('Q: ' if i % 2 == 0 else 'A: ') ~ "
      "messages[i].content }};"
      "{% endfor %}{{ 'A: ' if add_generation_prompt }}";
  EXPECT_EQ(shown(R"({"history": [["q", "a"]], "instruction": "r", "output": "b"})"),
            "Q: q;A: [a;]Q: r;A: [b;$]");
}

TEST_F(Conversations, TextIsNeverRunAsATemplate) {
  EXPECT_EQ(shown(R"({"instruction": "{{ 7 * 7 }}", "output": "{% endfor %}"})"),
            "<user>{{ 7 * 7 }}$ <assistant>[{% endfor %}$] ");
}

TEST_F(Conversations, WithoutATemplateAlpacaIsPlainAndKeepsItsInput) {
  encoding.chat.source = "";
  const std::string_view alpaca =
      R"({"instruction": "Translate.", "input": "good night", "output": "bonne nuit"})";
  for (const char* settings : {"", "prompt_field = 'instruction'\ncompletion_field = 'output'"})
    EXPECT_EQ(shown(alpaca, settings), "Translate.\ngood night\n[bonne nuit$]");
  EXPECT_EQ(shown(R"({"a": "x", "b": "", "c": 1, "d": "y"})",
                  "prompt_field = ['a', 'b', 'c']\ncompletion_field = 'd'"),
            "x\n1[y$]");
  EXPECT_REJECTED(shown(R"({"messages": [{"role": "assistant", "content": "a"}]})"),
                  "Set data.chat_template");
}

}  // namespace
}  // namespace grappe::test
