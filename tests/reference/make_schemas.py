"""Writes tests/data/grammar/schemas.json: documents, and whether jsonschema finds that each fits its schema.

The valid ones are spelled as constraints write them: properties in order, and none that the schema does not list.
Needs pydantic and jsonschema[format-nongpl].
"""

import datetime
import decimal
import enum
import json
import uuid
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pydantic

OUTPUT = Path(__file__).resolve().parent.parent / "data" / "grammar" / "schemas.json"


class Unit(enum.Enum):
    CELSIUS, FAHRENHEIT = "°C", "°F"


class Cat(pydantic.BaseModel):
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = []


class Owner(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    born: datetime.date | None = None
    key: uuid.UUID | None = None
    home: tuple[float, str] = (0, "")
    limits: dict[Unit, int] = {}
    wealth: Annotated[decimal.Decimal, pydantic.Field(max_digits=4, decimal_places=2)] = decimal.Decimal(0)


def of(kind, **keywords):
    return {"type": kind, **keywords}


def closed(required=(), **properties):
    return of("object", properties=properties, required=list(required), additionalProperties=False)


def strings(*texts):
    return [json.dumps(text, ensure_ascii=False) for text in texts]


def matching(pattern, *texts, **keywords):
    return of("string", pattern=pattern, **keywords), strings(*texts)


def formatted(name, texts):
    return of("string", format=name), strings(*texts.split())


INTEGER, STRING, NULL = of("integer"), of("string"), of("null")
DOG = '{"pet": {"kind": "dog"}, %s}'
CASES = {
    "any": (True, [
        *'null true false 0 -0.5 12e-3 1.5E+10 [] {} [[],{}] {"a":{"b":[1,"x"]}} 01 1. .5 +1 1e - tru NaN'.split(),
        *'[1,] [,] {"a"} {"a":1,} {a:1} [1}'.split(), "", "1 2", '{\n  "a": [\n\t1, 2\n  ]\n}',
    ]),
    "escapes": (STRING, [
        *r'"" "\"\\\/\b\f\n\r\t" "\u00e9\u00E9\u0001" "\ud83d\ude00" "é漢😀" "\x41" "\u12" "\u12g4" "\" "a a"'.split(),
        *r'"\ud83d" "\ude00" "\ud83dx" "\ud83d\u00e9" "\ud83d\ud83d"'.split(), '"\n"', '"\t"', '"\x7f"',
    ]),
    "types": (of(["boolean", "null", "integer"]), 'true null 7 7.5 "7" []'.split()),
    "length": (of("string", minLength=2, maxLength=3), [
        *strings("", "a", "ab", "abc", "abcd", "😀", "😀漢é", "😀漢éa", "\n\n\n", "\n"), r'"\ud83d\ude00"',
    ]),
    "long": (of("string", minLength=150, maxLength=400), strings(*("the rank " * n for n in (16, 17, 44, 45)))),
    "integers": (of("integer", minimum=-12, exclusiveMaximum=305), "-13 -12 -9 0 9 99 299 304 305 1000 3.5".split()),
    "negative": (of("integer", minimum=-250.5, maximum=-7.5), "-251 -250 -100 -8 -7 0 8".split()),
    "64 bits": (of("integer", minimum=-(2**63), maximum=-(2**63) + 2), [str(n - 2**63) for n in range(-1, 4)]),
    "multiples": (of("integer", multipleOf=7, minimum=1, maximum=100), "0 7 8 49 98 99 105".split()),
    "large multiples": (of("integer", multipleOf=2**21, minimum=-5, maximum=100), "0 -5 100 2097152".split()),
    "fractions": (of("number", exclusiveMinimum=0, exclusiveMaximum=1),
                  "0 0.0 0.001 0.5 0.999999 0.99999999999999999 1 1.0 -0.5".split()),
    "decimals": (of("number", minimum=-1.25, maximum=10.05),
                 "-2 -1.26 -1.251 -1.25 -1.2500 -1.2 -1 0 9.99 10 10.05 10.050 10.051 10.1 11 100".split()),
    "tiny": (of("number", minimum=1e-30, maximum=3e-30), ["0", *(f"0.{'0' * 29}{n}" for n in (1, 3, 4))]),
    "huge": (of("integer", minimum=10**19), [str(10**19 + n) for n in (-1, 0, 10**19)]),
    "draft 4": ({"$schema": "http://json-schema.org/draft-04/schema#", **of("integer", minimum=1, maximum=3),
                 "exclusiveMinimum": True, "exclusiveMaximum": False}, "1 2 3 4".split()),
    "enum": ({"enum": ["°C", "°", 'a"b', 1, 12, None, [1, {"a": 2}]]},
             r'"°C" "°" "°F" "a\"b" 1 12 2 123 null true [1,{"a":2}] [1]'.split()),
    "narrowed enum": ({"enum": ["a", "bb", "cc", 3], "type": "string", "minLength": 2, "pattern": "c|a"},
                      '"a" "bb" "cc" 3'.split()),
    "counts": (of("array", items=INTEGER, minItems=2, maxItems=3), '[] [1] [1,2] [1,2,3] [1,2,3,4] [1,"2"]'.split()),
    "many": (of("array", items=NULL, minItems=120, maxItems=2_000_000_000),
             [json.dumps([None] * n) for n in (119, 120, 300)]),
    "prefix": (of("array", prefixItems=[INTEGER, STRING], items=NULL, minItems=1, maxItems=3),
               '[] [1] [1,"a"] [1,"a",null] [1,"a",1] [1,"a",null,null] ["a"] [1,null]'.split()),
    "old tuple": ({"$schema": "http://json-schema.org/draft-07/schema#",
                   **of("array", items=[INTEGER, STRING], additionalItems=False)},
                  '[] [1,"a"] [1,"a",1] [1,1]'.split()),
    "optional": (closed(["b"], a=INTEGER, b=STRING, c=NULL, never=False), [
        *'{} {"a":1} {"b":""} {"a":1,"b":""} {"b":"","c":null} {"a":1,"b":"","c":null} {"b":1}'.split(),
        *'{"b":"","d":1} {"b":"","never":1} {"b":"","b":""} {"b":"",} {,"b":""}'.split(),
    ]),
    "others": (of("object", properties={"é": INTEGER}, required=["z"], additionalProperties=STRING), [
        *r'{"z":""} {"é":1,"z":"","éa":"","":""} {"z":1} {"é":1} {"z":"","é":""} {"z":"","\u00e9":""}'.split(),
        '{"z":"","z":""}', '{"z":"","y":1}',
    ]),
    "property counts": (closed(a=NULL, b=NULL, c=NULL, d=NULL) | {"minProperties": 2, "maxProperties": 3},
                        [json.dumps(dict.fromkeys(keys)) for keys in ("", "a", "d", "ad", "cd", "abd", "abcd")]),
    "names": (of("object", propertyNames={"pattern": "^[a-c]+$", "maxLength": 2}, minProperties=1, maxProperties=2),
              '{} {"a":1} {"ab":1,"c":[]} {"abc":1} {"d":1} {"a":1,"b":1,"c":1}'.split()),
    "anyOf": (of("string", anyOf=[{"maxLength": 1}, {"pattern": "^a+$"}, {"minLength": 5}]),
              [*strings("", "b", "bb", "aaa", "aab", "aabbb"), "1"]),
    "oneOf": ({"oneOf": [closed(["a"], a=NULL), closed(["b"], b=NULL), of("integer", maximum=0), {"const": 5}]},
              '{"a":null} {"b":null} {"a":null,"b":null} {} 0 1 5'.split()),
    "allOf": ({"allOf": [{"$ref": "#/definitions/a~1b%20c"},
                         {"properties": {"a": {"maximum": 5}, "b": NULL}, "required": ["b"]}],
               "definitions": {"a/b c": of("object", properties={"a": of("integer", minimum=3)}, required=["a"])}},
              '{"a":3,"b":null} {"a":2,"b":null} {"a":6,"b":null} {"a":4} {"b":null}'.split()),
    "tree": (closed(["n"], n=INTEGER, kids=of("array", items={"$ref": "#"}, maxItems=2)),
             '{"n":1} {"n":1,"kids":[{"n":2,"kids":[{"n":3}]},{"n":4}]} {"n":1,"kids":[{"kids":[]}]}'.split()),
    "endless option": ({"anyOf": [closed(["next"], next={"$ref": "#/anyOf/0"}), {"not": {}}, NULL]},
                       'null {"next":null} {}'.split()),
    "unanchored": matching(r"b\d|^x|y$", "ab1c", "b", "xa", "ax", "ay", "ya", "", maxLength=9),
    "classes": matching(r'^[^\sa-c][\w-]\.[\x41\u00e9"\\]$', "d-.A", 'é_."', "😀1.\\", "a1.A", " 1.A", "d1xA", "d1.é"),
    "groups": matching(r"^(?:ab|c){2,3}?(d?){2}e{2,}$", "abcee", "cccddeee", "cee", "ccccee", "ccdddee", "cce"),
    "pattern and length": matching("^(abc)*$", "", "abc", "abcabc", "abc" * 3, "abc" * 4, minLength=4, maxLength=11),
    "counted": matching("^[^b]{2,1000000}$", "a", "aé", "aba", "a" * 5, "a" * 6, maxLength=5),
    "lookahead": matching(r"^(?=.*\d)(?!.*\.\.)(?!\.)[a-z\d.]{3,5}$", "a.1", "abc", "a..1", ".a1", "1a", "abcd1"),
    "date": formatted("date", "2024-02-29 2023-02-29 1900-02-29 2000-02-29 2023-04-31 2023-12-31 2023-13-01 23-01-01"),
    "time": formatted("time", "23:59:59Z 24:00:00Z 01:02:03.456+05:30 01:02:03 01:60:00Z"),
    "date-time": formatted("date-time", "2024-01-31T12:00:00Z 2024-01-31 2024-01-32T12:00:00-08:00"),
    "duration": formatted("duration", "P1Y2M3DT4H5M6S PT30M P2W P PT 1D"),
    "uuid": formatted("uuid", "123e4567-e89b-12d3-A456-426614174000 123e4567-e89b-12d3-a456-42661417400g"),
    "email": formatted("email", "a.b+c@mail.example.org example.org"),
    "hostname": formatted("hostname", "a-b.example.org example -a.example.org a..org"),
    "ipv4": formatted("ipv4", "192.0.2.255 192.0.2.256 192.0.2 192.0.02.1"),
    "ipv6": formatted("ipv6", ":: 2001:db8::1 1:2:3:4:5:6:7:8 1:2:3:4:5:6:7 1::2::3 1:2:3:4::5:6:7:8"),
    "uri": formatted("uri", "https://example.org:8080/a%20b?c=d#e example.org https://example.org/%zz"),
    "pydantic": (Owner.model_json_schema(), [
        '{"pet": {"lives": 9, "kind": "cat"}}', '{"pet": {"lives": 0, "kind": "cat"}}', '{"pet": {"kind": "cat"}}',
        '{"pet": {"kind": "dog", "friends": [{"kind": "dog"}]}}',
        *(DOG % more for more in (
            '"born": "2001-02-03", "key": null', '"born": "soon"', '"home": [1.5, "x"]', '"home": [1.5]',
            '"limits": {"°F": 3}', '"limits": {"K": 3}', '"wealth": "12.50"', '"wealth": "."', '"wealth": 1.5',
        )),
    ]),
}  # fmt: skip


def refuse(reason):
    raise ValueError(reason)


def unique(pairs):
    return dict(pairs) if len(dict(pairs)) == len(pairs) else refuse("a key is repeated")


def fits(schema, text):
    try:
        value = json.loads(text, parse_constant=refuse, object_pairs_hook=unique)
        json.dumps(value, ensure_ascii=False).encode()  # Fails on half of a surrogate pair.
    except ValueError:
        return False
    validator = jsonschema.validators.validator_for(schema)
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(value)


if __name__ == "__main__":
    rows = []
    for name, (schema, texts) in CASES.items():
        verdicts = {text: fits(schema, text) for text in texts}
        assert set(verdicts.values()) == {True, False}, name
        rows.append(json.dumps({"name": name, "schema": schema, "fits": verdicts}, ensure_ascii=False))
    OUTPUT.write_text("[\n" + ",\n".join(rows) + "\n]\n")
