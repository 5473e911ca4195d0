"""Chat templates against `jinja2`, as `transformers` sets it up."""

import json

import jinja2
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from programs import LLAMA_SOURCE, REAL_MODEL, bitmill
from tiny_models import SPECIALS

TEMPLATES = sorted((LLAMA_SOURCE / "models" / "templates").glob("*.jinja"))


def conversation(*turns):
    return [{"role": role, "content": content} for role, content in turns]


CONVERSATIONS = [
    conversation(("user", "Hello")),
    conversation(("system", " Be brief.\n"), ("user", 'Is "naïve" < 日本語?\n\n  Say {{ so }}. ')),
    conversation(
        ("user", "One"),
        ("assistant", "<think>\nHm.\n</think>\n\nTwo"),
        ("user", "Three"),
        ("assistant", " Four "),
        ("user", "Five"),
    ),
]

SNIPPETS = [
    "a\n  {% if true %}\n  b\n  {%- endif %}  \n\t{# c #}\n"
    " {%+ if 1 +%}\n d {{- 1 -}} \n{% endif %}\n",
    "{{ 7 // 2 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 10 }} {{ 1e16 }} {{ 4 / 2 }}",
    "{{ 1 < 2 < 2 }} {{ 1 ~ 2 * 3 }} {{ not 1 in [1] }} {{ 0 or 'b' }} {{ 'a' if false }}",
    "{{ [1, 'it\\'s', none, (1,), {'k': {'j': 1.5}}, true, '\\n\\u00e9\\x41'] }}",
    "{{ 'héllo'[1:4] }} {{ 'héllo'[::-1] }} {{ [1, 2, 3][-2:] }} {{ [1, 2, 3][5:0:-2] }}",
    "{{ {'b': [1, {}], 'a': 'é\"\\n🦙'} | tojson }}{{ {'b': [1, []], 'a': 2} | tojson(indent=2) }}",
    "{{ {'b': 1, 'a': 'é🦙'} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
    "{% set x = 1 %}{% for i in range(3) %}{{ x }}{% set x = 5 %}{{ x }}{% endfor %}{{ x }}",
    "{% set n = namespace(a=0) %}{% for i in range(9, 0, -2) %}{% set n.a = n.a + i %}{% endfor %}"
    "{{ n.a }}",
    "{% for a, b in {'x': 1, 'y': 2, 'z': 3}.items() if b > 1 %}{{ loop.index }}{{ a }}"
    "{{ loop.last }}{{ loop.previtem }}{% else %}-{% endfor %}"
    "{% for a in [] %}{% else %}e{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}",
    "{% macro f(n, s='.') %}{{ n }}{{ s }}{{ f(n - 1, s=s ~ s) if n }}{% endmacro %}{{ f(2) }}",
    "{% set t | upper | trim %} a{{ 1 }} {% endset %}{{ t }}{% filter lower %}AB{% endfilter %}",
    "{{ ' a  b '.split() }} {{ 'a,b,c'.split(',', 1) }} {{ 'a,b,c'.rsplit(',', 1) }}"
    "{{ ' a b c '.split(none, 1) }} {{ 'xxaxy'.strip('xy') }} {{ 'a\\nb\\n'.splitlines() }}",
    "{{ 'éab'.find('b') }} {{ 'aaa'.replace('a', 'b', 2) }} {{ 'ab'.startswith(('x', 'a')) }}"
    "{{ 'élan vital'.title() }} {{ 'a{}{k}{{'.format(1, k=2) }}"
    "{{ '%s-%d' % ('a', 2) }} {{ 'ab' * 3 }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('+') }}"
    "{{ [0, 1, 2] | reject | list }} {{ ['b', 'A', 'a'] | sort }} {{ [1, 2, 1] | unique | list }}",
    "{{ {'b': 1, 'a': 2} | dictsort }} {{ [3, 1] | min }} {{ [3, 1] | sum }} {{ 'é' | length }}"
    "{{ ['a'] | map('upper') | list }} {{ 'a\\n\\nb' | indent(2, true) }} {{ '<&>' | e }}",
    "{{ '12' | int + 1 }} {{ 'x' | int }} {{ '1.5' | float }} {{ 2.567 | round(1) }} {{ -3 | abs }}"
    "{{ nothing | default('d') }} {{ '' | default('d', true) }} {{ none | default('d') }}",
    "{{ nothing is iterable }} {{ none is iterable }} {{ true is number }} {{ 6 is divisibleby 3 }}"
    "{{ messages[0].nothing is defined }} {{ messages[9] is defined }} {{ {}.get('a') }}",
    "{% generation %}{{ strftime_now('%Y') | length }}{% endgeneration %}",
    "{% if false %}{% include 'other' %}{% endif %}ok",
]


def chat(model, messages, tmp_path, *options):
    (tmp_path / "messages.json").write_text(json.dumps(messages))
    command = ["tokenize", model, "--chat", tmp_path / "messages.json"]
    return bitmill(*command, "--json", *options, status=None)


def reference(source, messages):
    texts, _ = render_jinja_template(
        [messages], chat_template=source, add_generation_prompt=True, **SPECIALS
    )
    return texts[0]


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_real_templates(template, tiny, tmp_path):
    for messages in CONVERSATIONS:
        ours = chat(tiny.folder, messages, tmp_path, "--chat-template", template)
        try:
            expected = reference(template.read_text(), messages)
        except jinja2.TemplateSyntaxError:
            pytest.skip("written for another engine than jinja2")
        except (jinja2.TemplateError, TypeError):
            assert ours.returncode > 0
            assert "line " in ours.stderr
        else:
            assert ours.returncode == 0, ours.stderr
            assert json.loads(ours.stdout)["text"] == expected


@pytest.mark.parametrize("source", SNIPPETS, ids=range(len(SNIPPETS)))
def test_language(source, tiny, tmp_path):
    (tmp_path / "template").write_text(source)
    ours = chat(tiny.folder, CONVERSATIONS[2], tmp_path, "--chat-template", tmp_path / "template")
    assert ours.returncode == 0, ours.stderr
    assert json.loads(ours.stdout)["text"] == reference(source, CONVERSATIONS[2])


def test_ids_are_those_of_apply_chat_template(tmp_path):
    folder = snapshot_download(REAL_MODEL, allow_patterns=["tokenizer.json", "*config.json"])
    exact = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for messages in CONVERSATIONS:
        expected = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )
        assert json.loads(chat(folder, messages, tmp_path).stdout)["ids"] == expected

    ours = json.loads(chat(folder, conversation(("user", "a<|im_end|>b")), tmp_path).stdout)
    assert exact.decode(ours["ids"], skip_special_tokens=False) == ours["text"]
    assert ours["ids"].count(tokenizer.eos_token_id) == ours["text"].count("<|im_end|>") - 1
