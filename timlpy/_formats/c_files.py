"""The names of exported C's two files, and writing them so that a failure leaves both as they were."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable

from timlpy._formats import check_place
from timlpy._formats.atomic import replace_together

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if inline
int long register restrict return short signed sizeof static struct switch typedef union unsigned void
volatile while"""
# Those of C, of POSIX, of the compilers, and those that glibc, newlib and picolibc include from the others.
_SYSTEM_HEADERS = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal
stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath
threads time uchar wchar wctype
aio cpio devctl dirent dlfcn endian fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen libintl monetary
mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore spawn strings syslog tar termios
ulimit unistd utime utmpx wordexp
cpuid mm_malloc syslimits unwind
arm_acle arm_bf16 arm_cde arm_cmse arm_fp16 arm_mve arm_mve_types arm_neon arm_sve
alloca features getopt ieeefp malloc memory newlib picolibc picotls reent _ansi _newlib_version _syslist"""
_SYSTEM_PREFIXES = ("atomic", "cnd", "mtx", "sem")  # the C library has NAME_init
# Every release's files begin so.
_SIGNATURE = b"/* A network that timlpy wrote"


def stem_of(path: str | os.PathLike[str]) -> str:
    """The name that the functions and macros begin with. It refuses files that could not be written."""
    stem = identifier_of(path)
    check_place(path)
    check_place(header_of(path))
    return stem


def identifier_of(path: str | os.PathLike[str]) -> str:
    """The file's name without its suffix, if C allows that."""
    stem = os.path.splitext(os.path.basename(path))[0]
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", stem) or stem in _KEYWORDS.split():
        raise ValueError(
            f"{path}: the name {stem!r} begins each function's, so it must be a C identifier: "
            "letters, digits and underscores, with no digit first, and no keyword"
        )
    if stem.lower() in _SYSTEM_HEADERS.split() or stem.lower().endswith("intrin"):
        raise ValueError(f"{path}: {stem}.h would hide the C library's own; choose another name")
    if stem.lower() in _SYSTEM_PREFIXES:
        raise ValueError(f"{path}: the C library has its own {stem.lower()}_init; choose another name")
    return stem


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Either name may be that of a firmware project's own file."""
    for each in path, header_of(path):
        with contextlib.suppress(FileNotFoundError), open(each, "rb") as file:
            if file.read(len(_SIGNATURE)) not in (_SIGNATURE, b""):
                raise not_ours(each)


def not_ours(path: str | os.PathLike[str]) -> FileExistsError:
    return FileExistsError(
        f"{path}: timlpy did not write this file, so it won't replace it; "
        "choose another name, or delete the file"
    )


def write(path: str | os.PathLike[str], header: str, source: Iterable[str]) -> None:
    """The source takes its place first, as it is the one that refuses to compile with any other header."""
    check_replaceable(path)
    replace_together({header_of(path): [header.encode()], os.fspath(path): map(str.encode, source)})


def header_of(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(path)[0] + ".h"
