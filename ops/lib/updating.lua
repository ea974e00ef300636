-- Declares an op that changes part of its first argument, and its in-place form, from one body. The derived in-place
-- form of a body would compute a whole new tensor and copy it back; this one costs only what it changes.

--- `body(in_place, self, ...)` gives the result, or with `in_place` writes it to `self`.
---@param library tenon.BundledLibrary
---@param schema string Its first argument is `Tensor self`, and its result a `Tensor`.
---@param body fun(in_place: boolean, ...): tenon.Tensor
---@param options table
return function(library, schema, body, options)
  library:op(schema, function(...) return body(false, ...) end, options)
  local name, overload, arguments = schema:match("^([%w_]+)([^(]*)%(Tensor (.*)%) %-> Tensor$")
  library:op(("%s_%s(Tensor(a!) %s) -> Tensor(a!)"):format(name, overload, arguments), function(x, ...)
    body(true, x, ...)
    return x
  end, { examples = options.examples })
end
