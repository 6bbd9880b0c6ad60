"""Stand-ins for the C headers that kernels include and NVRTC lacks.

NVRTC has their functions built in, so only types and constants are missing.
"""

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}

_STDINT = "".join(
    f"typedef signed {kind} int{bits}_t;\ntypedef unsigned {kind} uint{bits}_t;\n"
    f"namespace std {{ using ::int{bits}_t; using ::uint{bits}_t; }}\n"
    f"#define INT{bits}_MAX {2 ** (bits - 1) - 1}\n#define INT{bits}_MIN (-INT{bits}_MAX - 1)\n"
    f"#define UINT{bits}_MAX {2**bits - 1}U\n"
    for bits, kind in _INTEGERS.items()
)
_STDDEF = "namespace std { using ::size_t; using ::ptrdiff_t; }\n"


def _constants(**values: str) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {v}\n#endif\n" for name, v in values.items())


_TEXTS = {
    "assert": "",
    "stdio": _STDDEF,
    "stdlib": _STDDEF,
    "string": _STDDEF,
    "stddef": _STDDEF,
    "stdint": f"{_STDINT}typedef long intptr_t;\ntypedef unsigned long uintptr_t;\n",
    "math": _constants(
        INFINITY="__int_as_float(0x7f800000)",
        NAN="__int_as_float(0x7fffffff)",
        M_PI="3.141592653589793",
        M_E="2.718281828459045",
        M_SQRT2="1.4142135623730951",
        M_SQRT1_2="0.7071067811865476",
    ),
    "float": _constants(
        FLT_MAX="0x1.fffffep127f",
        FLT_MIN="0x1p-126f",
        FLT_EPSILON="0x1p-23f",
        DBL_MAX="0x1.fffffffffffffp1023",
        DBL_MIN="0x1p-1022",
        DBL_EPSILON="0x1p-52",
    ),
    "limits": _constants(
        CHAR_BIT="8",
        INT_MAX="2147483647",
        INT_MIN="(-INT_MAX - 1)",
        UINT_MAX="4294967295U",
        LLONG_MAX="9223372036854775807LL",
        LLONG_MIN="(-LLONG_MAX - 1)",
    ),
}

# By both of their names, such as "stdint.h" and "cstdint".
STAND_INS = {
    name: f"#pragma once\n{text}"
    for stem, text in _TEXTS.items()
    for name in (f"{stem}.h", f"c{stem}")
}
