# The value behind `conv_params` and its like.

cdef str format_setting(value):
    if isinstance(value, np.ndarray):
        if value.ndim > 1 or value.size > 4:
            return f"<{format_shape(value.shape)} array>"
        return f"[{', '.join(map(str, value))}]"
    return repr(value)


cdef bint same_setting(first, second) except -1:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return first == second


cdef class _Params:
    """A read-only copy of a layer's params struct, so it needs neither the layer nor its network."""

    cdef str title
    cdef dict fields

    def __cinit__(self, str title not None, dict fields not None):
        self.title = title
        self.fields = fields

    def __getattr__(self, name):
        if name not in self.fields:
            raise AttributeError(f"{self.title} has no field {name!r}; it has {', '.join(self.fields) or 'none'}")
        return self.fields[name]

    def __setattr__(self, name, value):
        raise AttributeError(f"{self.title}.{name} is read-only; make a new layer to change a setting")

    def __dir__(self):
        return list(self.fields)

    def __eq__(self, other):
        if not isinstance(other, _Params):
            return NotImplemented
        cdef _Params that = other
        if (self.title, list(self.fields)) != (that.title, list(that.fields)):
            return False
        return all([same_setting(value, that.fields[key]) for key, value in self.fields.items()])

    def __reduce__(self):
        return _Params, (self.title, self.fields)

    def __repr__(self):
        fields = [f"{key}={format_setting(value)}" for key, value in self.fields.items()]
        return f"{self.title}({', '.join(fields)})"
