"""Provides conversations that cover the branches of real chat templates."""

from typing import Any

Message = dict[str, Any]


def user(text: str) -> Message:
    return {"role": "user", "content": f"USER {text}"}


def assistant(text: str, **more: object) -> Message:
    return {"role": "assistant", "content": text and f"ANSWER {text}", **more}


def call(number: int, **arguments: object) -> Message:
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(number: int, text: str) -> Message:
    names = {"name": "weather", "tool_call_id": f"call0000{number}"}
    return {"role": "tool", **names, "content": f"RESULT {text}"}


SYSTEM = {"role": "system", "content": "SYSTEM Be brief."}
PROPERTIES = {
    "city": {"type": "string", "description": "Its name, as in 'Z\u00fcrich'"},
    "days": {"type": "integer", "description": "How many", "default": 1},
    "unit": {"type": "string", "enum": ["C", "F"], "description": "Of degrees"},
    "hours": {"type": "array", "items": {"type": "number"}, "description": "<optional>"},
}
FUNCTION = {
    "name": "weather",
    "description": "Gives the forecast.",
    "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
}
TOOLS = [{"type": "function", "function": FUNCTION}]
FIRST_CALL = call(1, city='Z\u00fcrich "HB"', days=2, hours=[1.5, 12.0])

# Each has the form of a record in a data file.
CONVERSATIONS: dict[str, dict[str, Any]] = {
    "one turn": {"messages": [user("Hello"), assistant("Hi.")]},
    "system": {"messages": [SYSTEM, user("d\u00e9j\u00e0 \U0001f642\n"), assistant("vu {{ 1 }}")]},
    "many turns": {
        "messages": [turn for i in range(6) for turn in (user(f"q{i}"), assistant(f"a{i}\n\nb "))]
    },
    "ends with the user": {"messages": [user("a"), assistant("b"), user("c")]},
    "reasoning in a field": {
        "messages": [
            user("a"),
            assistant("b", reasoning_content="THOUGHT one", thinking="THOUGHT one"),
            user("c"),
            assistant("d", reasoning_content="THOUGHT two", thinking="THOUGHT two"),
        ]
    },
    "reasoning in the text": {
        "messages": [
            user("a"),
            {"role": "assistant", "content": "<think>\nTHOUGHT one\n</think>\n\nANSWER b"},
            user("c"),
            {"role": "assistant", "content": "<think>\nTHOUGHT two\n</think>\n\nANSWER d"},
        ]
    },
    "a tool": {
        "tools": TOOLS,
        "messages": [
            SYSTEM,
            user("Rain?"),
            assistant("", tool_calls=[FIRST_CALL]),
            result(1, "dry"),
            assistant("No."),
        ],
    },
    "two calls": {
        "tools": TOOLS,
        "messages": [
            user("Rain?"),
            assistant("I will look.", tool_calls=[FIRST_CALL, call(2, city="Oslo")]),
            result(1, "dry"),
            result(2, "wet"),
            assistant("In one."),
            user("Thanks"),
            assistant("Welcome."),
        ],
    },
    "no thinking": {
        "messages": [user("a"), assistant("b")],
        "chat_template_kwargs": {"enable_thinking": False},
    },
}
