---@meta tenon
-- Tenon's Lua API, for editors. `tenon --types` writes this file, with the ops taken from the registry.

---@alias tenon.Scalar number|boolean|tenon.Complex
---@alias tenon.Operand tenon.Tensor|tenon.Scalar
---@alias tenon.Index integer|string|tenon.Tensor|table

---@class tenon.None

---@class tenon.Complex
---@field re number
---@field im number

--- Dims and indices count from 0. Every op of `aten` is also a method.
---@class tenon.Tensor: tenon.ops.aten
---@field shape integer[] A Lua list, which counts from 1.
---@field dtype tenon.Dtype
---@field ndim integer
---@field device string "cpu", "meta", or one such as "cuda:0".
---@field T tenon.Tensor A view with the dims reversed.
---@field mT tenon.Tensor A view with the last two dims swapped.
---@field [tenon.Index] tenon.Tensor|any
---@operator len: integer
---@operator unm: tenon.Tensor
---@operator bnot: tenon.Tensor
---@operator add(tenon.Operand): tenon.Tensor
---@operator sub(tenon.Operand): tenon.Tensor
---@operator mul(tenon.Operand): tenon.Tensor
---@operator div(tenon.Operand): tenon.Tensor
---@operator idiv(tenon.Operand): tenon.Tensor
---@operator mod(tenon.Operand): tenon.Tensor
---@operator pow(tenon.Operand): tenon.Tensor
---@operator band(tenon.Operand): tenon.Tensor
---@operator bor(tenon.Operand): tenon.Tensor
---@operator bxor(tenon.Operand): tenon.Tensor
---@operator shl(tenon.Operand): tenon.Tensor
---@operator shr(tenon.Operand): tenon.Tensor
---@field size (fun(self: tenon.Tensor, dim: integer): integer)|(fun(self: tenon.Tensor): integer[])
---@field stride (fun(self: tenon.Tensor, dim: integer): integer)|(fun(self: tenon.Tensor): integer[]) In elements.
---@field storage_offset fun(self: tenon.Tensor): integer
---@field dim fun(self: tenon.Tensor): integer
---@field numel fun(self: tenon.Tensor): integer
---@field element_size fun(self: tenon.Tensor): integer In bytes.
---@field is_floating_point fun(self: tenon.Tensor): boolean
---@field is_complex fun(self: tenon.Tensor): boolean
---@field is_contiguous fun(self: tenon.Tensor): boolean
---@field is_read_only fun(self: tenon.Tensor): boolean
---@field is_deleted fun(self: tenon.Tensor): boolean
---@field free fun(self: tenon.Tensor) Lets go of the memory at once. Any later use is an error.
---@field item fun(self: tenon.Tensor): any The one element, as a Lua value.
---@field get fun(self: tenon.Tensor, ...: integer): any One element, with no allocation.
---@field set fun(self: tenon.Tensor, ...: tenon.Scalar) Takes the indices and then the value.
---@field totable fun(self: tenon.Tensor): any Nested lists, or a number for 0 dims.
---@field tobytes fun(self: tenon.Tensor): string The elements in row-major order.
---@field iter fun(self: tenon.Tensor, dim?: integer): fun(): integer, tenon.Tensor For `for i, slice in x:iter(dim)`.
---@field frozen fun(self: tenon.Tensor): tenon.Tensor A read-only copy, on which kernels may keep packed layouts.
---@field bool fun(self: tenon.Tensor): tenon.Tensor
---@field byte fun(self: tenon.Tensor): tenon.Tensor As uint8.
---@field char fun(self: tenon.Tensor): tenon.Tensor As int8.
---@field short fun(self: tenon.Tensor): tenon.Tensor As int16.
---@field int fun(self: tenon.Tensor): tenon.Tensor As int32.
---@field long fun(self: tenon.Tensor): tenon.Tensor As int64.
---@field half fun(self: tenon.Tensor): tenon.Tensor As float16.
---@field bfloat16 fun(self: tenon.Tensor): tenon.Tensor
---@field float fun(self: tenon.Tensor): tenon.Tensor As float32.
---@field double fun(self: tenon.Tensor): tenon.Tensor As float64.
---@field cfloat fun(self: tenon.Tensor): tenon.Tensor As complex64.
---@field cdouble fun(self: tenon.Tensor): tenon.Tensor As complex128.

---@class tenon.Generator
---@field manual_seed fun(self: tenon.Generator, seed: integer): tenon.Generator
---@field get_state fun(self: tenon.Generator): integer[]
---@field set_state fun(self: tenon.Generator, state: integer[]): tenon.Generator

---@alias tenon.Key "CompositeImplicitAutograd"|"CompositeExplicitAutograd"|"CPU"|"Meta"

---@class tenon.OpOptions
---@field key? tenon.Key
---@field doc? string
---@field examples? fun(): any[][] Sample argument lists, for `tenon --check`.
---@field fuse? boolean Compile the body, as `tn.jit` does.
---@field inplace? string|false|{ arg?: string, replace?: boolean } The argument that `name_` writes.
---@field out? string|false Another name for the derived out overload.
---@field promote_int? boolean|string[] These arguments arrive in the default dtype if they are integer or bool.
---@field default_dtype? boolean A missing `dtype` argument arrives as the default dtype.
---@field needs_env? boolean The body gets one more argument, with `default_dtype`, `generator` and `metadata`.
---@field meta? function Results from arguments without elements.
---@field vjp? fun(cotangent: any, result: any, ...: any): ... One gradient for each argument.
---@field jvp? fun(tangents: any[], result: any, ...: any): ... The result's tangent.
---@field batch? fun(batched: any[], ...: any): ... Runs a whole batch, which is dim 0 where `batched[i]`.
---@field lower? function A body of other ops, which backends compile in this op's place.
---@field nondeterministic? boolean
---@field check_grad? boolean

---@class tenon.Library
---@field op fun(self: tenon.Library, schema: string, body: function, options?: tenon.OpOptions): function Declares an op with its body.
---@field define fun(self: tenon.Library, schema: string, options?: tenon.OpOptions): function Declares an op.
---@field impl fun(self: tenon.Library, name: string, body: function, key?: tenon.Key): function? Gives the impl that it shadows.
---@field close fun(self: tenon.Library) Takes back all that the library registered.

---@class tenon.Graph
---@field nodes { op: string, metadata: table<string, string>, arguments: any[], results: any[], run: function }[]
---@field inputs table[]
---@field outputs table[]

---@class tenon.Backend
---@field compile fun(self: tenon.Backend, graph: tenon.Graph): function
---@field to_value? fun(self: tenon.Backend, value: any, type: table): any
---@field from_value? fun(self: tenon.Backend, value: any, type: table): any

---@class tenon.Profile
---@field ops table<string, { calls: integer, seconds: number, bytes: integer }>
---@field labels table<string, { calls: integer, seconds: number, bytes: integer }>
---@field save fun(self: tenon.Profile, path: string) Writes a Chrome trace.

---@class tenon.LoadOptions
---@field mmap? boolean Map safetensors and NumPy files instead of reading them.
---@field max_bytes? number How far an image or a compressed array may expand.
---@field upright? boolean Images: with false, EXIF's orientation is ignored.
---@field separator? string CSV: one of , ; | a tab or a space.
---@field decimal? "."|"," CSV: the decimal mark.
---@field header? boolean CSV: whether the first row holds names.
---@field comments? boolean CSV: whether the lines that start with # are all comments, or all rows.
---@field skip_lines? integer CSV: the lines above the table.
---@field columns? (string|integer)[] CSV: names, or indices from 0.
---@field dtype? tenon.Dtype CSV: float64 by default.
---@field missing? number CSV: what stands for a missing value.
---@field skip_footer? integer CSV: how many lines stand below the table.
---@field empty_rows? "skip"|"keep" CSV: for rows of nothing but separators.

---@class tenon.SaveOptions
---@field metadata? table Safetensors: strings by name. CSV: `{ columns = names }`.
---@field shard_bytes? number Sharded safetensors: the size of a shard.
---@field compress? boolean For .npz.
---@field quality? integer JPEG: from 1 to 100.
---@field separator? string CSV: one of , ; | a tab or a space.
---@field decimal? "."|"," CSV: the decimal mark.

---@class tenon.DrawingOptions
---@field width? integer In characters.
---@field height? integer In lines.
---@field low? number The value at the low end of the scale.
---@field high? number The value at its high end.
---@field title? string A line to put above.
---@field color? boolean By default, only on a terminal and without NO_COLOR.
---@field print? boolean With false, it gives the text.

---@class tenon.PlotOptions: tenon.DrawingOptions
---@field labels? string[] The names of the series.

---@class tenon.HistogramOptions: tenon.DrawingOptions
---@field bins? integer 10 by default.

--- The ops, by namespace.
---@class tenon.ops
---@field [string] table<string, any>
local ops = {}

--- Tensors nested in tables.
---@class tenon.Trees
---@field map fun(f: function, tree: any, ...: any): any Applies `f` to each tensor, and to what the other trees have there.
---@field flatten fun(tree: table): table<string, tenon.Tensor> Gives the tensors by dotted name.
---@field unflatten fun(flat: table<string, any>): table Undoes `flatten`.

---@class tenon.Optimiser
---@field params any The tree that it updates.
---@field options table A change applies from the next step.
---@field state table A tree to save, and to assign in order to resume.
---@field step fun(self: tenon.Optimiser, gradients: any) Updates the parameters in place.

---@class tenon.SgdOptions
---@field lr? number|tenon.Tensor 0.001 by default.
---@field momentum? number
---@field dampening? number
---@field weight_decay? number
---@field nesterov? boolean
---@field maximize? boolean

---@class tenon.AdamwOptions
---@field lr? number|tenon.Tensor 0.001 by default.
---@field betas? number[] 0.9 and 0.999 by default.
---@field eps? number 1e-8 by default.
---@field weight_decay? number 0.01 by default.
---@field amsgrad? boolean
---@field maximize? boolean

---@class tenon.Optimisers
---@field sgd fun(params: any, options?: tenon.SgdOptions): tenon.Optimiser
---@field adamw fun(params: any, options?: tenon.AdamwOptions): tenon.Optimiser
---@field clip_grad_norm fun(gradients: any, max_norm: number|tenon.Tensor): tenon.Tensor Scales in place, and gives the earlier norm.

--- Every op of `aten` is also a function here.
---@class tenon: tenon.ops.aten
---@field none tenon.None Stands for None anywhere.
---@field default_generator tenon.Generator
---@field types table<string, any> The types that lead a backend's `to_value` and `from_value`.
---@field tree tenon.Trees Maps over and names the tensors in nested tables.
---@field optim tenon.Optimisers SGD, AdamW and the clipping of gradients.
tn = { ops = ops }

--- A tensor from a number, from nested lists of them, or as a copy of another.
---@param nested any
---@param options? { dtype?: tenon.Dtype, device?: string }
---@return tenon.Tensor
function tn.tensor(nested, options) end

--- A tensor whose row-major elements are a copy of `bytes`.
---@param bytes string
---@param dtype tenon.Dtype
---@param shape? integer[] One dim by default.
---@return tenon.Tensor
function tn.frombytes(bytes, dtype, shape) end

--- A complex number.
---@param re number
---@param im? number
---@return tenon.Complex
function tn.cnumber(re, im) end

--- Whether a value is a tensor.
---@param value any
---@return boolean
function tn.is_tensor(value) end

--- The dtype that tensors and numbers are promoted to.
---@param ... tenon.Operand
---@return tenon.Dtype
function tn.result_type(...) end

--- The dtype of a result computed from both.
---@param a tenon.Dtype
---@param b tenon.Dtype
---@return tenon.Dtype
function tn.promote_types(a, b) end

--- The dtype that a Lua float gives a tensor.
---@return tenon.Dtype
function tn.get_default_dtype() end

--- Sets the dtype that a Lua float gives a tensor.
---@param dtype tenon.Dtype
function tn.set_default_dtype(dtype) end

--- How many threads kernels use.
---@return integer
function tn.get_num_threads() end

--- Sets how many threads kernels use.
---@param count integer
function tn.set_num_threads(count) end

--- Seeds the default generator.
---@param seed integer
---@return tenon.Generator
function tn.manual_seed(seed) end

--- A new stream of random numbers.
---@param seed? integer
---@return tenon.Generator
function tn.Generator(seed) end

--- The bytes that tensors take, and how many buffers have been allocated.
---@return { live: integer, peak: integer, cached: integer, allocations: integer }
function tn.memory() end

--- The version, the instruction set, the threads and the BLAS in use.
---@return { version: string, isa: string, threads: integer, blas: string, blas_kernel: string, blas_fell_back: boolean }
function tn.info() end

--- Seconds of real time, where `os.clock` adds up the threads.
---@return number
function tn.clock() end

--- Opens a library, to define and override ops in a namespace.
---@param namespace string
---@param kind? "DEF"|"FRAGMENT"|"IMPL"
---@return tenon.Library
function tn.Library(namespace, kind) end

--- Registers the C kernels of a plug-in.
---@param path string
function tn.load_library(path) end

--- Adds or overrides `tn.name` and `x:name`, without a schema. Gives the one that there was.
---@param name string
---@param f function
---@return function?
function tn.register_function(name, f) end

--- Finds "ns::name" or "ns::name.overload", or gives nil.
---@param name string
---@return function?
function tn.find_op(name) end

--- The sorted names of the ops in a namespace, or in all.
---@param namespace? string
---@return string[]
function tn.op_names(namespace) end

--- What the registry knows of an op.
---@param op function|string
---@return { name: string, aliases: string[], doc?: string, overloads: { schema: string, variants: string[], overridden: boolean, functions: function[] }[] }
function tn.describe_op(op) end

--- Raises an error that names the op and its caller's line, unless the condition holds.
---@generic T
---@param condition T?
---@param format? string
---@param ... any
---@return T
function tn.check(condition, format, ...) end

--- Checks an op's variants and rules on these arguments, or on its examples.
---@param op function|string
---@param ... any
function tn.opcheck(op, ...) end

--- The results of `f(...)` as meta tensors, with nothing computed.
---@param f function
---@param ... any
---@return any ...
function tn.eval_shape(f, ...) end

--- A function for the gradient of `f`'s first result, one real float.
---@param f function
---@param options? { wrt?: integer|integer[] }
---@return function
function tn.grad(f, options) end

--- A function for `f`'s first result and then its gradient.
---@param f function
---@param options? { wrt?: integer|integer[] }
---@return function
function tn.value_and_grad(f, options) end

--- The results of `f(...)`, and then a pullback from their cotangents to a gradient for each argument.
---@param f function
---@param ... any
---@return any ...
function tn.vjp(f, ...) end

--- The results of `f`, and then their tangents.
---@param f function
---@param primals any[]
---@param tangents any[]
---@return any ...
function tn.jvp(f, primals, tangents) end

--- Maps `f` over a dim.
---@generic F: function
---@param f F
---@param options? { in_dims?: any, out_dims?: any }
---@return F
function tn.vmap(f, options) end

--- Compiles `f`, once for each set of shapes and Lua values that it reads.
---@generic F: function
---@param f F
---@param options? { backend?: string|tenon.Backend }
---@return F
function tn.jit(f, options) end

--- Records `f(...)` as a printable graph.
---@param f function
---@param ... any
---@return tenon.Graph
function tn.graph(f, ...) end

--- Calls one of the two functions with `...`.
---@param predicate tenon.Operand
---@param if_true function
---@param if_false function
---@param ... any
---@return any ...
function tn.cond(predicate, if_true, if_false, ...) end

--- `carry = body(carry)` while `test(carry)`.
---@param test function
---@param body function
---@param init any
---@return any
function tn.while_loop(test, body, init) end

--- `carry = body(i, carry)`, up to but not including `stop`.
---@param first integer|tenon.Tensor
---@param stop integer|tenon.Tensor
---@param body function
---@param init any
---@return any
function tn.fori_loop(first, stop, body, init) end

--- A compiled function, which writes tensors and returns nothing.
---@class tenon.Kernel
---@field plain function The function itself, for debugging.
---@field ir fun(self: tenon.Kernel, ...: tenon.Tensor|number|boolean|nil): string The program that such a call would run.
---@overload fun(...: tenon.Tensor|number|boolean|nil)

--- Compiles a function of loops over tensors' elements. Calling the result does exactly what calling `f` does.
---@param f function
---@return tenon.Kernel
function tn.kernel(f) end

--- For `for i in tn.parallel(count)`, which counts from 0. In a kernel, the iterations run on several threads.
---@param count integer
---@return fun(count: integer, i: integer): integer, integer, integer
function tn.parallel(count) end

--- A zeroed tensor. In a kernel, it lasts to the end of its block.
---@param dtype tenon.Dtype
---@param ... integer
---@return tenon.Tensor
function tn.scratch(dtype, ...) end

--- `carry, y = f(carry, x)` along dim 0. Gives the last carry and the `y`s stacked.
---@param f function
---@param init any
---@param xs any
---@param options { reverse: boolean? }?
---@return any carry
---@return any ys
function tn.scan(f, init, xs, options) end

--- `carry = f(carry, x)` along dim 0.
---@param xs any
---@param f function
---@param init any
---@return any
function tn.foreach_loop(xs, f, init) end

--- Labels graph nodes and profiles until the block ends: `local _ <close> = tn.metadata({ stage = "encoder" })`.
---@param labels table<string, any>
---@return table
function tn.metadata(labels) end

--- Labels what a function, or an object's methods, compute.
---@generic F
---@param labels table<string, any>
---@param f F
---@return F
function tn.with_metadata(labels, f) end

--- Labels the op that made a value, and gives the value.
---@generic T
---@param x T
---@param labels table<string, any>
---@return T
function tn.tag(x, labels) end

--- Runs `f(...)`, and gives a printable profile and then its results.
---@param f function
---@param ... any
---@return tenon.Profile
---@return any ...
function tn.profile(f, ...) end

--- "cpu", and then the devices that the installed drivers find.
---@return string[]
function tn.devices() end

--- Waits for the work that is queued on a device.
---@param device string
function tn.synchronize(device) end

--- A backend by name, or the default one.
---@param name? string
---@param options? { device?: string }
---@return tenon.Backend
function tn.backend(name, options) end

--- Adds a backend for `tn.jit`.
---@param name string
---@param backend tenon.Backend
function tn.register_backend(name, backend) end

--- Sets the backend that compiles by default, and gives the name of the one that did.
---@param name "reference"|"cpu"|"native"|string
---@return string
function tn.set_default_backend(name) end

--- A DLPack capsule that shares the tensor's memory.
---@param x tenon.Tensor
---@param options? { take_ownership?: boolean, legacy?: boolean, stream?: integer }
---@return userdata
function tn.to_dlpack(x, options) end

--- A tensor that shares a capsule's memory. It works once for each capsule.
---@param capsule userdata
---@return tenon.Tensor
function tn.from_dlpack(capsule) end

--- Reads a tensor, or a table of them, and then the metadata: npy, npz, safetensors, PNG, JPEG or CSV.
---@param path string
---@param options? tenon.LoadOptions
---@return any
---@return any metadata A table, or nil for a format that has none.
function tn.load(path, options) end

--- Writes a tensor, or a table of them, in the format that the extension names. The old file stays whole if it fails.
---@param path string
---@param value any A tensor, or tables of them.
---@param options? tenon.SaveOptions
function tn.save(path, value, options) end

--- Draws an image, or a matrix as a heat map, in the terminal.
---@param x tenon.Tensor|any[]
---@param options? tenon.DrawingOptions
---@return string?
function tn.show(x, options) end

--- Draws lines in the terminal: a vector, the columns of a matrix, or a list of vectors.
---@param x tenon.Tensor|any[] May be left out.
---@param y? tenon.Tensor|any[]|tenon.PlotOptions
---@param options? tenon.PlotOptions
---@return string?
function tn.plot(x, y, options) end

--- Draws a histogram in the terminal.
---@param x tenon.Tensor|any[]
---@param options? tenon.HistogramOptions
---@return string?
function tn.hist(x, options) end
