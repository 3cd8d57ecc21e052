"""Templates that use what chat templates do, for comparison with jinja2."""

VARIABLES: dict[str, object] = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "Héllo, 世界 <b>'x'\"y\"\\", "name": None},
        {"role": "assistant", "content": "a</think>\n\nb", "score": 0.1},
    ],
    "numbers": [3, 1, 2, 1],
    "table": {"b": 1, "a": [True, None, 1.5, "é"], "items": 0},
    "nothing": None,
}

_EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 / 2, 2 ** 10, 6 / 3, 1e20, 0.1 + 0.2, 1e-7, - - 1
1 < 2 <= 2, 1 == 1.0, 'a' < 'b', [1, 2] == [1, 2], 1 != '1', true == 1, nothing == none
'a' in 'cat', 1 in numbers, 'a' in table, 'z' not in table, not 1 in numbers
0 or '' or 'x', 1 and [] and 2, not nothing, 'a' if 0 else 'b' if 1 else 'c'
'a' ~ 1 ~ none ~ true ~ missing, 'ab' * 2, [1] + [2], 'a' 'b', "\n\t\\\"\u00e9\x41"
messages[0].role, messages[-1]['role'], messages.0.role, messages[9] is defined, table['items']
numbers[1:], numbers[:-1], numbers[::-1], numbers[5:], numbers[-9:3:2], messages[1].content[1:9]
'héllo'[1], 'héllo'[::-1], 'héllo' | length, 'héllo' | list, table | length, missing | length
messages, table, (1,), (), {'a': (1, 2)}, [missing] | length
messages | tojson, table | tojson(indent=2), table | tojson(sort_keys=true)
'é' | tojson(ensure_ascii=true)
[] | tojson(indent=4), table | tojson(separators=(',', ':'))
' a\n' | trim, 'xxaxx' | trim('x'), 'aB c' | capitalize, 'aB c-d' | title, 'Éa' | lower
'éa' | upper
missing | default('d'), '' | default('d', true), nothing | default('d'), missing | string
numbers | first, numbers | last, numbers | join(', '), numbers | sort, numbers | unique | list
numbers | reverse | list, numbers | sum, numbers | min, numbers | max, table | dictsort | first
messages | map(attribute='role') | list, messages | map(attribute='role') | map('upper') | join
messages | selectattr('role', 'equalto', 'user') | list | length, numbers | select('odd') | list
messages | rejectattr('role', 'in', ['user']) | map(attribute='role') | list
messages | selectattr('score') | list
'12' | int, 'x' | int, 1.9 | int, '1.5' | float, -3 | abs, 'a-b' | replace('-', '+')
table | items | list
'a\nb\n\nc' | indent(2), 'a\nb' | indent(width=1, first=true)
'x' | safe | length
1 is number, 1 is integer, 1.0 is float, true is boolean, 'a' is string, table is mapping
'a' is iterable
numbers is sequence, nothing is none, missing is undefined, 0 is false, true is true
4 is divisibleby 2, 3 is not even
' a b '.strip(), '\na\n'.lstrip('\n'), 'a  '.rstrip(), 'a b  c'.split()
'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1)
'abc'.startswith('a'), 'abc'.endswith(('x', 'c')), 'éb'.find('b')
'aa'.replace('a', 'b', 1), '-'.join(['a', 'b'])
'ab cd'.title(), 'aB'.upper(), 'aB'.lower(), 'a\r\nb'.splitlines(), 'aXa'.count('a')
'{} {}'.format(1, 'a')
table.get('b'), table.get('z'), table.get('z', 2), table.keys() | list
table.values() | list | length
range(3) | list, range(5, 0, -2) | list, dict(a=1), strftime_now('%Y') | length
"""

RENDERING = [f"{{{{ [{line}] }}}}" for line in _EXPRESSIONS.strip().splitlines()] + [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  {# c #}\n  {{ 1 }}\n\n",
    "a \n {%- if true -%} \n b {{- ' ' -}} c\n  {%+ endif +%}\n{#- d -#} e\r\nf",
    "{% raw %}{{ a }}{% endraw %}{{ '}}' }}{{ {'a': {'b': 1}} }}{{ 1 if false }}{{ missing }}",
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.first }}"
    "{{ loop.last }}{{ loop.length }}{{ loop.previtem is defined }}{{ loop.nextitem }}{% endfor %}",
    "{% for n in numbers if n > 1 %}{{ loop.last }}{% else %}x{% endfor %}"
    "{% for n in missing %}{% else %}y{% endfor %}",
    "{% for k, v in table.items() %}{{ k }}={{ v }};"
    "{% endfor %}{% for k in table %}{{ k }}{% endfor %}",
    "{% for n in numbers %}{% if n == 1 %}{% continue %}{% elif n == 2 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}",
    "{% set ns = namespace(x=0) %}{% for n in numbers %}{% set ns.x = ns.x + n %}"
    "{% endfor %}{{ ns.x }}",
    "{% if true %}{% set messages = messages[1:] %}{% endif %}{{ messages | length }}",
    "{% set a, b = 1, 2 %}{% set c %} {{ a }}{{ b }} {% endset %}{{ c | trim }}"
    "{% filter upper %}d{% endfilter %}{% generation %}e{% endgeneration %}",
    "{% macro f(n, s='!') %}{{ n }}{% if n %}{{ f(n - 1, s=s) }}{% else %}{{ s }}{% endif %}"
    "{% endmacro %}{{ f(2) }}{{ f(0, '?') }}",
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}x{% endif %}"
    "{{ '[' + m['content'] | trim + ']' }}{% endfor %}",
]

FAILING = [
    "{{ missing.a }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + missing }}",
    "{{ 1 // 0 }}",
    "{{ 1 < 'a' }}",
    "{{ 1 | nonsense }}",
    "{{ raise_exception('no') }}",
    "{{ numbers.append(1) }}",
    "{% for x in nothing %}{% endfor %}",
    "{% for a, b in numbers %}{% endfor %}",
    "{% if true %}",
    "{% endfor %}",
    "{% break %}",
    "{% include 'file' %}",
    "{{ 'a }}",
    "{{ 1 + }}",
]
