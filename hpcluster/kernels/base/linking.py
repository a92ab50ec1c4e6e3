"""Optimise each kernel once, as a whole, and make machine code for nothing else.

Numba optimises every callee and makes machine code for it, and then does both again inside each
caller, at every level of calls. Only the outermost copy ever runs. Numba has no option for this,
so the class below overrides private methods, and pyproject.toml bounds Numba to what is tested.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys

_PYTHON_ENTRY = "_ZN7cpython"  # how the name of a wrapper that Python calls begins
_C_ENTRY = "cfunc."
_NO_ENGINE = SimpleNamespace(set_env=lambda name, environment: None)


class _Library(JITCodeLibrary):
    """The code of one function and its callees. It stays IR unless Python can call it."""

    _has_ir = False  # a library that is loaded from the cache is machine code already
    _has_entry = False

    def add_ir_module(self, module: Any) -> None:
        if any(it.name.startswith(_C_ENTRY) for it in module.functions):
            return  # Numba's own helpers each get a wrapper for C, which no kernel calls
        self._has_ir = True
        self._has_entry |= any(it.name.startswith(_PYTHON_ENTRY) for it in module.functions)
        super().add_ir_module(module)

    @property
    def _is_callee(self) -> bool:
        return self._has_ir and not self._has_entry

    @property
    def codegen(self) -> Any:
        return _NO_ENGINE if self._is_callee else self._codegen

    def _optimize_functions(self, module: Any) -> None:
        """Numba builds a pass manager even for each mere declaration, and most are."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if not self._is_callee:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_callee:
            self._finalized = True
        else:
            super()._finalize_final_module()


@contextmanager
def callees_left_as_ir(context: Any) -> Iterator[None]:
    """Applies to what is compiled in the section, which must hold Numba's compiler lock."""
    rtsys.initialize(context)  # Numba's own runtime does need machine code
    codegen = context.codegen()
    earlier, codegen._library_class = codegen._library_class, _Library
    try:
        yield
    finally:
        codegen._library_class = earlier
