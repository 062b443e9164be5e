"""Named tuples that compiled code receives as one pointer.

Numba would pass every word of every array in them, and count a reference to each, in every call. That costs more than a
small kernel's work, and much of the time to compile.
"""

import hashlib
from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

Record = TypeVar("Record", bound=type)


class _ReferenceType(types.Type):  # type: ignore[misc]
    def __init__(self, record: Any) -> None:
        self.record, self.instance_class = record, record.instance_class
        kind = self.instance_class
        digest = hashlib.sha256(f"{kind.__module__}{kind._fields}{record.name}".encode()).hexdigest()
        super().__init__(f"{kind.__name__}_{digest[:12]}")


def by_reference(record: Record) -> Record:
    """For a named tuple that Python builds. Compiled code reads its fields by name, and keeps none past the call."""

    @typeof_impl.register(record)  # type: ignore[untyped-decorator]
    def _(value: tuple[Any, ...], context: Any) -> Any:
        return _ReferenceType(types.BaseTuple.from_types([typeof_impl(field, context) for field in value], record))

    return record


class _ReferenceModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _ReferenceType) -> None:
        super().__init__(manager, kind, cgutils.voidptr_t)


class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _ReferenceType

    def generic_resolve(self, kind: _ReferenceType, name: str) -> Any:
        return dict(zip(kind.record.fields, kind.record, strict=True)).get(name)


def _read_field(context: Any, builder: Any, kind: _ReferenceType, pointer: Any, name: str) -> Any:
    index = kind.record.fields.index(name)
    record = builder.bitcast(pointer, context.get_value_type(kind.record).as_pointer())
    value, field = builder.load(cgutils.gep_inbounds(builder, record, 0, index)), kind.record[index]
    if not isinstance(field, types.Array):
        return value
    # The caller keeps the array alive, so this view has no owner whose references would be counted.
    array = context.make_array(field)(context, builder, value)
    array.meminfo = array.meminfo.type(None)
    return array._getvalue()


def _unbox(kind: _ReferenceType, value: Any, c: Any) -> Any:
    native = c.unbox(kind.record, value)
    stored = cgutils.alloca_once_value(c.builder, native.value)

    def release() -> None:
        if native.cleanup:
            native.cleanup()
        c.context.nrt.decref(c.builder, kind.record, c.builder.load(stored))

    return NativeValue(c.builder.bitcast(stored, cgutils.voidptr_t), native.is_error, release)


register_model(_ReferenceType)(_ReferenceModel)
infer_getattr(_Fields)
lower_getattr_generic(_ReferenceType)(_read_field)
unbox(_ReferenceType)(_unbox)
