"""Templates that cover the Jinja interpreter, and the conversation that they are given."""

import random

CALL = {"name": "find", "arguments": {"words": ["rain", "it's \"wet\"\n"], "least": 1e-05, "exact": True, "by": None}}
MESSAGES = [
    {"role": "system", "content": "\u3000Be brief. \n"},
    {"role": "user", "content": "Grüße, 世界 😀", "name": None},
    {"role": "assistant", "content": None, "reasoning": "Look.", "tool_calls": [{"function": CALL}]},
    {"role": "tool", "content": "<b>21.5</b> & 'dry'", "thinking": "old", "reasoning_content": "new"},
]
TOOLS = [{"name": "find", "parameters": {"type": "array", "items": {"type": "string"}, "maximum": 1.0}}]
VARIABLES = {
    "rows": [{"k": "b", "n": 2, "in": {"x": 1}}, {"k": "A", "n": 3, "in": {"x": 0}}, {"k": "a", "n": 2, "in": {}}],
    "s": " Ab,ç d,,É ",
    "eos_token": "[end]",
}

# Each line is printed as one tuple.
EXPRESSIONS = r"""
messages, tools, documents, add_generation_prompt, bos_token, eos_token, pad_token is defined
1 + 2 * 3, 7 / 2, 6 / 3, 7 // 2, -7 // 2, 7 // -2, 7.5 // 2, -7 % 3, 7 % -3, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2
-2 ** 2, - -1, +3, true + true, 1 - 0.5, -1 | abs, 1_000, 0x1f, 0o17, 0b11, 1e3, 1.5E-3, 9223372036854775807
1e15, 1e16, 0.0001, 0.00001, 0.1 + 0.2, -0.0, 1.5e300, 123456789.125
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, true == 1, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] <= [1, 0], (1,) == [1]
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1} != {'a': 2}, none == none, nothing == nothing, nothing == none
'b' in 'abc', '' in '', 2 in [1, 2], 'a' not in {'a': 1}, 1 in nothing, not 1 in [2], not 1 == 2
0 or 'x', 1 or 'x', '' and 1, 1 and [], none or nothing, not {}, 'a' if 0 else 'b' if 0 else 'c', (1 if 0)
'a' ~ 1 ~ none ~ nothing ~ [1], 1 ~ 2 * 3, 'a' 'b' "c", 'ab' * 2, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,)
(), (1,), (1, 2,), [], [1,], {}, {'a': {'b': 1}}, {1: 2, 1.0: 3, none: (4,)}
'\n\t\\\'\"', '\x41\u00e9\U0001F600\101\0', '\q\d', "it's", 'a"b\'', '\x7f\xa0\xad\u200b\u2028\U000e0001é'
s[1], s[-2], s[4:], s[:-3], s[::-1], s[1:8:3], s[5:2], s[-99:99], s[99], s[8:1:-2], s[none:2]
rows[1:], rows[::-1][0].k, rows[-1]['k'], rows.0.in.x, [[1, 2]].0.1, rows[3], rows['k'], (1, 2, 3)[1:], none.x
tools[0].parameters['items'], tools[0].parameters.items is callable, rows[0]['keys'] is defined, s.title is string
s.strip(), s.lstrip(), s.rstrip(), s.strip(' AÉ'), messages[0].content.strip(), '\x1c\x85a\xa0'.strip()
s.split(), s.split(','), s.split(',', 1), s.split(none, 1), s.split(maxsplit=0), ''.split(), ''.split(',')
s.rsplit(), s.rsplit(',', 1), s.rsplit(none, 1), 'aaa'.rsplit('aa'), 'a\nb\r\n\nc\u2028'.splitlines()
'a\nb'.splitlines(true), s.partition(','), s.rpartition(','), s.partition('x'), s.rpartition('x')
s.replace(',', ';'), s.replace(',', '', 2), 'aé'.replace('', '-'), 'ab'.replace('', '-', 1), ','.join('abc')
s.find('d'), s.find('x'), s.rfind(','), s.index(',', 4), s.rindex(',', 0, -3), s.count(','), s.count('')
s.startswith(' A'), s.startswith(('x', ' ')), s.startswith('b', 2), s.endswith('É'), s.endswith('b', 0, 3)
s.removeprefix(' A'), s.removeprefix('x'), s.removesuffix('É '), s.upper(), s.lower(), 'Straße İ'.upper()
'İ'.lower(), "they're x_y".title(), 'éA b'.capitalize(), 'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3, '.')
'é'.rjust(3), '-7'.zfill(4), '12'.isdigit(), ''.isdigit(), 'é1'.isalnum(), 'é1'.isalpha(), ' \n'.isspace()
'a1'.islower(), '1'.islower(), 'Aa'.isupper(), '1É'.isupper(), [1, 2, 1].count(1), [1, 2].index(2)
rows[0].get('k'), rows[0].get('z'), rows[0].get('z', 5), rows[0].keys() | list, rows[0].values() | list
rows[0].items() | list, rows[0].copy(), dict(a=1), dict([('a', 1)], b=2), dict(rows[0], **{'k': 0})
'%s-%s' % ('a', [1]), '%d%%' % 2.9, '%5s|%-5s|%.2s' % ('é', 'é', 'éabc'), '%05d %+d %x %X %o' % (-42, 1, 255, 255, 8)
'%.2f %8.3f %e %g' % (1.005, 2, 12345.678, 0.00001), '%(k)s %(n)03d' % rows[0], '%r' % 'a', '%s' % rows[0]
'{} {}'.format(1, 'é'), '{1}{0}{1}'.format('a', 'b'), '{x!r} {{}}'.format(x='a'), '{}{}'.format(*[none, 1.0])
'{:>4}|{:*<4}|{:^5}|{:4}|{:4}'.format('é', 'b', 'ab', 1, 'c')
'{:06.2f} {:,} {:+d} {:.0%}'.format(-2.5, 1234567, 3, 0.5)
'%s=%s' | format('a', 1), '%(a)s' | format(a=2), range(3) | list, range(5, 0, -2) | list, range(2, 2) | list
nothing | default('x'), none | default('x'), '' | d('x', true), nothing | default, 0 | default(1, boolean=true)
s | length, rows | count, rows[0] | length, nothing | length, s | first, s | last, [] | first, rows[0] | last
s | trim, 5 | trim, s | trim(' A'), s | upper, none | lower, s | capitalize, 'a-b (cD) e\'f' | title
s | list, rows[0] | list, s | reverse, [1, 2] | reverse | list, s | replace(',', 1, 1), 'ab' | center(7)
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true), 'a b_c, d' | wordcount
'one two three four' | truncate(9), 'one two three four' | truncate(9, true, '…'), 'one two' | truncate(5)
'12' | int, ' -3.9 ' | int, 'x' | int, 'x' | int(7), none | int, 2.9 | int, '0x1F' | int(base=16), true | int
'1.5' | float, 'x' | float, 2 | float, 2.5 | round, 2.675 | round(2), 7 | round, 1250 | round(-2), -2.5 | abs
2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor'), [1, 'a', none] | join, rows | join(', ', attribute='k')
['b', 'A', 'a'] | sort, ['b', 'B', 'a'] | sort(case_sensitive=true), [2, 1.5, 3] | sort(reverse=true)
rows | sort(attribute='n,k'), rows | sort(true, attribute='n'), {'b': 1, 'A': 2} | dictsort
{'b': 1, 'A': 2} | dictsort(by='value', reverse=true), rows[0] | items | list, nothing | items | list
['a', 'A', 'b'] | unique | list, rows | unique(attribute='n') | list, [3, 1] | min, ['a', 'B'] | max, [] | max
rows | max(attribute='n'), [1, 2.5] | sum, rows | sum('n', 10), [[1], [2]] | sum(start=[])
rows | map(attribute='in.x') | list, rows | map(attribute='in.x', default=9) | list, none | map('trim') | list
['a,b'] | map('replace', ',', ';') | list, [0, 1, ''] | select | list, range(6) | reject('divisibleby', 3) | list
rows | selectattr('n', '==', 2) | list, rows | rejectattr('in') | list, rows | selectattr('k', 'in', 'ab') | list
'yes' if [] | select else 'no', range(5) | batch(2) | list, range(3) | batch(2, 0) | list
rows | groupby('k'), rows | groupby('in.x', 0) | length
rows | groupby('n') | map(attribute='grouper') | list, (rows | groupby('n'))[1].list
messages | tojson, messages | tojson(true), rows | tojson(indent=2), [[], {}] | tojson(indent='\t')
rows | tojson(separators=(',', ':'), sort_keys=true), {1: 1e22, none: (1,), true: '\x01\x7f\b'} | tojson
messages[3].content | e ~ '', ('<' + '<' | safe + '>') ~ '', '<' ~ '<' | safe, ('<' | e | e) ~ '', 1 | string
nothing is defined, nothing is undefined, none is none, 0 is not none, 1 is boolean, true is integer, true is number
1.0 is float, s is string, rows[0] is mapping, s is sequence, rows[0] is sequence, 1 is iterable, none is iterable
nothing is iterable, 1 is true, true is true, 0 is false, none is sameas none, 3 is odd, 3 is even, 9 is divisibleby 3
1 is eq 1, 1 is ne(1), 1 is lt 2, 1 is ge 2, 1 is in [1], 'a' is lower, 'a' is upper, s is string and 1 is number
strftime_now('%%d') , strftime_now('%Y') | length, namespace(a=1) | attr('a'), rows[0] | attr('k')
""".strip().splitlines()

STATEMENTS = [
    "{% for n in range(4) %}{% if n == 0 %}a{% elif n == 1 %}b{% elif n == 2 %}c{% else %}d{% endif %}{% endfor %}",
    "{% for c in 'aéc' %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, "
    "loop.length, loop.previtem, loop.nextitem, loop.cycle('x', 'y'), loop.depth }}{% endfor %}",
    "{% for r in rows if r.n == 2 %}{{ loop.index }}/{{ loop.length }}{{ r.k }}{% else %}none{% endfor %}",
    "{% for r in rows if r.n == 9 %}{{ r }}{% else %}none{% endfor %}{% for r in nothing %}x{% endfor %}",
    "{% for k, v in rows[0].items() %}{{ k }}={{ v }};{% endfor %}"
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for a in 1, 2 %}{% for b in range(9) %}{% if b == 1 %}{% continue %}{% elif b > a + 1 %}{% break %}{% endif %}"
    "{{ b }}{% endfor %}{{ loop.index }};{% endfor %}",
    "{% set x = 1 %}{% for n in [1, 2] %}{{ x }}{% set x = x + 5 %}{{ x }}{% endfor %}{{ x }}{{ n }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{% set a, b = b, a %}{{ a }}{{ b }}{% set s = s | trim %}{{ s }}",
    "{% set ns = namespace(n=0, o=namespace({'x': 1})) %}{% for r in rows %}{% set ns.n = ns.n + r.n %}{% endfor %}"
    "{% set ns.me = ns %}{{ ns.me.me.n }}{{ ns.o.x }}{{ ns.absent }}",
    "{% set a = 'x' * 20 %}{% set b = a + 'y' %}{% set c = a ~ 'z' %}{{ a, b, c }}",
    "{% set ns = namespace(s='a' * 20) %}{% set old = ns.s %}{% set ns.s = ns.s + 'b' + ns.s ~ 1 %}{{ old, ns.s }}",
    "{% for n in [0, 1] %}{% for m in [0, 1] %}{% if m == n %}{% break %}{% endif %}{% else %}{{ n }}{% endfor %}"
    "{% endfor %}",
    "{% set t %} a{{ 1 }} {% endset %}{% set u | trim | upper %} b {% endset %}{{ t, u }}",
    "{% filter upper | replace('A', '-') %}a{% set x = 1 %}b{% endfilter %}{{ x }}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% endwith %}{{ a }}{{ b }}",
    "{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=3) }}{{ m() | length }}",
    "{% macro f(n) %}{{ n }}{{ g(n - 1) if n }}{% endmacro %}{% macro g(n) %}-{{ f(n) }}{% endmacro %}{{ f(40) }}",
    "{% macro m() %}{{ x }}{{ n }}{% set x = 0 %}{% endmacro %}{% set y = 1 %}{% for n in [2] %}{{ m() }}{% endfor %}",
    "{% macro m() %}{{ x }}{% endmacro %}{% set x = 1 %}{{ m() }}{% set x = 2 %}{{ m() }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, 3, z=4) }}",
    "{% macro box(t) %}<{{ t }}>{{ caller() }}{% endmacro %}{% for n in [1] %}{% call box('b') %}{{ n }}{% endcall %}"
    "{% endfor %}",
    "{% macro each() %}{% for r in rows %}{{ caller(r.k) }}{% endfor %}{% endmacro %}"
    "{% call(k) each() %}[{{ k }}]{% endcall %}",
    "{% generation %}a{% set x = 1 %}{% endgeneration %}{{ x }}",
    "a {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc {%- raw -%} d {%- endraw -%} e",
    "a\r\nb\rc{{ '\r\n' | length }}\n\n",
    "{ {# {{ #} }} %} {{ '}}' }}{{ {'a': {'b': 1}} }}{{ 'a\\\nb' }}{",
    "{% if false %}{{ 1 | unheard_of }}{{ 1 is unheard_of }}{% endif %}ok",
]

MISTAKES = [
    *("{{ " + each + " }}" for each in (
        "nothing.x", "nothing[0]", "nothing + 1", "'a' + nothing", "'a' + 1", "[1] + (2,)", "1 < 'a'", "none < 1",
        "1 / 0", "1 // 0", "1 % 0", "-'a'", "1 in 'a'", "1 in 2", "none | length", "nothing | tojson", "nothing | int",
        "nothing()", "s()", "s.split('')", "s.index('x')", "s[::0]", "documents[1:]", "rows.append(1)",
        "rows[0].pop('k')",
        "'%s %s' % 1", "'%s' % (1, 2)", "'%d' % 'a'", "'{} {}'.format(1)", "'{'.format(1)", "s | trim(x=1)",
        "s | upper(1)", "[1, 'a'] | sort", "range(100001)", "range(1, 2, 0)", "1 +", "(1", "[1 2]", "'a", "a b", "",
    )),
    "{% for x in none %}{% endfor %}", "{% for a, b in [[1]] %}{% endfor %}", "{% set rows.x = 1 %}", "{% if 1 %}",
    "{% endif %}", "{% if 1 %}{% endfor %}", "{% break %}", "{# a", "{% raw %}a", "{{ 1", "{% set 1 = 2 %}",
    "{% macro m() %}{% endmacro %}{{ m(1) }}", "{% macro m() %}{% endmacro %}{{ m(a=1) }}",
]  # fmt: skip


def white_space_cases(count):
    """Every kind of tag with every sign, between all kinds of white space."""
    draw = random.Random(1).choice

    def tag():
        left, right = draw(["", "", "-", "+"]), draw(["", "", "-", "+"])
        printed = "{{" + left + " 1 " + right.strip("+") + "}}"
        return draw(["{%" + left + " set x = 1 " + right + "%}", "{#" + left + " c " + right + "#}", printed])

    def gap():
        return "".join(draw(["", " ", "\t", "\n", "\n", "a", "\u3000"]) for _ in range(3))

    return ["".join(gap() + tag() for _ in range(4)) + gap() for _ in range(count)]


def sources():
    return ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS + MISTAKES + white_space_cases(60)
