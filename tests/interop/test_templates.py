"""Compares the template language and the chat templates of trl with jinja2 and transformers."""

import json
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trl
from conversations import CONVERSATIONS, FIRST_CALL, SYSTEM, TOOLS, assistant, result, user
from reference import GRAPPE, TINY, write_run_file
from tokenizer_styles import byte_tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

TEMPLATES = sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
NOW = datetime(2031, 2, 3, 4, 5, 6, tzinfo=UTC)


def as_parts(messages):
    return [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]


def with_text_arguments(call):
    function = call["function"]
    return call | {"function": function | {"arguments": json.dumps(function["arguments"])}}


# Forms that Grappe would change before a template sees them.
RAW = [
    {"messages": as_parts([SYSTEM, user("a"), assistant("b")])},
    {"messages": [user("a"), user("b"), SYSTEM]},
    {"messages": []},
    {"messages": [user("a")], "documents": [{"title": "T", "text": "Words"}]},
    {
        "tools": TOOLS,
        "messages": [
            user("a"),
            {"role": "assistant", "content": None, "tool_calls": [with_text_arguments(FIRST_CALL)]},
            result(1, "b"),
        ],
    },
    {"tools": TOOLS, "messages": [user("a"), {"role": "assistant", "tool_calls": [FIRST_CALL]}]},
]


def ours(jobs):
    lines = "".join(json.dumps([*job, int(NOW.timestamp())]) + "\n" for job in jobs)
    program = Path(GRAPPE).parent / "render_template"
    output = subprocess.run([program], input=lines, text=True, capture_output=True, check=True)
    return [json.loads(line) for line in output.stdout.split("\n")[:-1]]


def theirs(source, variables):
    try:
        template = chat_template_utils._compile_jinja_template(source)
        return template.render(**variables, strftime_now=NOW.strftime)
    except Exception as error:
        return error


def assert_same(jobs):
    for (source, variables), actual in zip(jobs, ours(jobs), strict=True):
        expected = theirs(source, variables)
        if isinstance(expected, Exception):
            assert "error" in actual, (expected, variables)
        else:
            assert actual.get("text") == expected, (actual.get("error"), variables)


def test_the_wheel_has_its_templates():
    assert len(TEMPLATES) > 200


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_renders_as_in_jinja2(path):
    jobs = []
    for record in [*CONVERSATIONS.values(), *RAW]:
        for prompts in (False, True):
            usual = {"tools": None, "documents": None, "bos_token": "<s>", "eos_token": "</s>"}
            variables = usual | record | record.get("chat_template_kwargs", {})
            jobs.append((path.read_text(), variables | {"add_generation_prompt": prompts}))
    assert_same(jobs)


EXPRESSIONS = r"""
1 + 2 * 3 ** 2 // 4 - 7 % -3
7 / 2 ~ (-7 // 2) ~ 1e21 ~ 1e-7 ~ 0.1 + 0.2
1 < n <= 3 != 4 and not none or 5
n if s is not string else s * 2
[1, 'a', none, true, 1.0, (2,), {'k': "it's"}]
s[1:] ~ s[::-1] ~ s[-1] ~ l[-2:] ~ l[9] ~ d.absent
absent.deeper
s + 1
1 / 0
s | upper ~ s | title ~ s | capitalize ~ s | length ~ s | trim ~ s | reverse
'aaa'.rsplit('aa') ~ s.rsplit('l', 1) ~ s.rsplit(none, 1)
s.split() ~ s.split('l', 1) ~ s.strip(' H') ~ s.replace('l', 'L', 2) ~ s.rstrip()
s.startswith((' H', 'x')) ~ s.endswith('d') ~ s.find('w') ~ s.count('l') ~ ', '.join(['a', 'b'])
d | tojson ~ d | tojson(indent=2) ~ s | tojson(ensure_ascii=true) ~ d | tojson(sort_keys=true)
d | items | list ~ d | dictsort ~ d.keys() | list ~ d.get('z', 5) ~ d.values() | list
l | sort(reverse=true) ~ l | sum ~ l | min ~ l | max ~ l | first ~ l | last ~ l | unique | list
l | select('odd') | list ~ l | reject('equalto', 1) | list ~ l | map('string') | join('-')
people | selectattr('age', 'gt', 3) | map(attribute='name') | list
people | rejectattr('age') | list ~ people | sort(attribute='name') | first
absent | default('x') ~ '' | default('y', true) ~ '12' | int + 1 ~ 'x' | int ~ '1.5' | float
'a\nb\n\nc' | indent(2) ~ 'a\nb' | indent(first=true) ~ 2.567 | round(2) ~ -3 | abs
'%s and %d' % ('a', 3) ~ '{} {x}'.format(1, x=2) ~ '%s' | format('b')
('<' | safe) + '<' ~ '<&>"' | e
n is number ~ d is mapping ~ l is iterable ~ s is sequence ~ none is none ~ true is boolean
'ell' in s ~ 2 in l ~ 'b' not in d ~ range(1, 9, 3) | list ~ strftime_now('%d %b %Y')
dict(d, **{'z': 1}) ~ range(*[1, 3]) | list
l.append(4)
raise_exception('no')
message
"""
STATEMENTS = [
    "{% for x in l if x > 1 %}{{ loop.index }}{{ loop.last }}{{ loop.previtem }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% if v %}{% break %}{% endif %}{% else %}none{% endfor %}",
    "{% for x in [] %}{% else %}empty{% endfor %}{% for x in l %}{% continue %}x{% endfor %}",
    "{% set a = 1 %}{% for x in l %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}",
    "{% set ns = namespace(a=0) %}{% for x in l %}{% set ns.a = ns.a + x %}{% endfor %}{{ ns.a }}",
    "{% macro f(a, b=2) %}{{ a }}{{ f(a - 1) if a }}{{ b }}{% endmacro %}{{ f(2, b=5) | trim }}",
    "{% set t %} a {{ n }} {% endset %}[{{ t }}]{% filter upper %}b{% endfilter %}",
    "  {% if n %}\n  a\n  {%- endif -%}  \n b {#- note #}\n  {%+ if n +%}\nc{% endif %}\n",
    "{% raw %}{{ n }}{% endraw %}a\r\nb{{ '\\u00e9\\t' 'c' }}",
    "{% if %}",
    "{% for x in l %}",
    "{{ n | no_such_filter }}",
]


@pytest.mark.parametrize(
    "source", ["{{ " + line + " }}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS
)
def test_the_language(source):
    variables = {
        "n": 3,
        "s": " H\u00e9llo w\u00f6rld ",
        "l": [3, 1, 2, 1],
        "d": {"b": [1, {"c": None}], "a": 1.0},
        "people": [{"name": "b", "age": 9}, {"name": "A", "age": 0}],
        "message": "{{ 7 * 7 }}{% raw %}",
    }
    assert_same([(source, variables)])


def byte_tokenizer_for(source):
    """Each tag that the template spells out is a special token."""
    tags = re.findall(r"<[|｜][\w▁]+[|｜]>|<\w+_of_\w+>|<turn\|>", source)
    tokenizer = byte_tokenizer(["<s>", "</s>", *sorted(set(tags))])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=source
    )


def shown(folder, record):
    """Returns the record's texts as `grappe prepare` shows them, or its error message."""
    (folder / "a.jsonl").write_text(json.dumps(record))
    run = write_run_file(folder, TINY | {"data.train": "a.jsonl", "data.tokenizer": "words"})
    command = [GRAPPE, "prepare", run, "--show", "99", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 2), done.stderr
    return done.stderr if done.returncode else list(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_trains_the_answers_whole_and_nothing_else(tmp_path, path):
    source = path.read_text()
    tokenizer = byte_tokenizer_for(source)
    tokenizer.save_pretrained(tmp_path / "words")
    is_marked = re.search(r"{%-?\s*generation", source)
    for name, record in CONVERSATIONS.items():
        texts = shown(tmp_path, record)
        if isinstance(texts, str):
            assert name not in ("one turn", "many turns"), texts
            assert re.search("leaves out the (reasoning|tool calls|text)|refuses this", texts), name
            continue
        trained = "".join(tokenizer.decode([i for i in t["labels"] if i >= 0]) for t in texts)
        # What a template marks is trained, even where it shows more.
        kept = "".join(tokenizer.decode(t["input_ids"]) for t in texts) if is_marked else trained
        for words in re.findall(r"(?:ANSWER|THOUGHT) \w+|Oslo", json.dumps(record["messages"])):
            assert words in kept, name
        if not is_marked:
            assert not re.search("USER|SYSTEM|RESULT", trained), name
            assert [i for i in texts[-1]["labels"] if i >= 0][-1] >= 256, name  # an end token
            continue
        options = {"tools": record.get("tools"), **record.get("chat_template_kwargs", {})}
        try:
            expected = tokenizer.apply_chat_template(
                record["messages"], return_dict=True, return_assistant_tokens_mask=True, **options
            )
        except Exception:
            continue  # Grappe has found a form that the template takes
        text = tokenizer.decode(expected["input_ids"])
        if "ANSWER" not in text or ("tools" in record and "HB" not in text):
            continue  # likewise
        assert tokenizer.decode(texts[-1]["input_ids"]) == text
        assert [int(label >= 0) for label in texts[-1]["labels"]] == expected["assistant_masks"], (
            name
        )
