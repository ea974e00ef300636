-- Writes a grid as CUDA C++ or OpenCL C. The text holds only numbers and the engine's own words: a message stays in
-- Lua, and the code reports the number of its site.
local core = require("tenon.core")
local dialects = require("tenon.compiler.targets.device.dialects")
local ir = require("tenon.compiler.ir")
local runtime = require("tenon.compiler.targets.device.runtime")
local scalars = require("tenon.compiler.targets.device.scalars")

---@class tenon.ir.Grid: tenon.ir.Program The body of a parallel loop, which one launch runs for each index.
---@field index tenon.ir.Variable
---@field is_grouped? boolean A group of threads runs each iteration, and shares out the parallel loops directly in it.
---@field is_in_range? boolean The engine has built it, and only a statement that `is_checked` needs checks.
---@field can_stop? boolean Its loops ask whether the host wants the work stopped.

---@class tenon.Site A place where a grid can fail.
---@field statement tenon.ir.Statement
---@field kind "fail"|"index"|"size"|"empty"|"full"
---@field types string[] Of the values that it reports.
---@field heap? integer For "full": the heap that is too small.

---@class tenon.DeviceSource
---@field text string
---@field sites tenon.Site[]
---@field heaps string[] The dtype of each further argument, [capacity, threads], that holds a scratch tensor or a stack.

---@class tenon.DeviceWriter
---@field grid tenon.ir.Grid
---@field lines string[]
---@field names table<table, string> Of variables, and of the statements that a `break` leaves.
---@field variables tenon.ir.Variable[]
---@field sites tenon.Site[]
---@field heaps tenon.ir.Variable[]
---@field heap_of table<tenon.ir.Variable, string> For each stack.
---@field labels integer
local Writer = {}
Writer.__index = Writer

local C_TYPES = scalars.C_TYPES
local TICKS_BETWEEN_POLLS = 1 << 14

---@param format string
---@param ... any
function Writer:line(format, ...) self.lines[#self.lines + 1] = format:format(...) end

--- A tensor variable `v` is the pointer `v`, with the sizes `v_n0`, `v_n1`, ... and the strides `v_s0`, `v_s1`, ...
---@param operand tenon.ir.Operand
---@return string
function Writer:text(operand)
  if type(operand) ~= "table" then
    return scalars.literal(operand --[[@as number|boolean]])
  end
  if not self.names[operand] then
    self.variables[#self.variables + 1] = operand
    self.names[operand] = "v" .. #self.variables
  end
  return self.names[operand]
end

---@param statement tenon.ir.Statement
---@return string[] texts
---@return string[] types
function Writer:operands(statement)
  local texts, types = {}, {}
  for i = 1, #statement do
    texts[i], types[i] = self:text(statement[i]), ir.type_of(statement[i])
  end
  return texts, types
end

--- Writes a statement that reports a failure and ends the thread, if the condition holds.
---@param condition string
---@param site table
---@param values string[]
function Writer:fail_if(condition, site, values)
  self.sites[#self.sites + 1] = site
  self:line("if (%s) {\nTN_GLOBAL int64_t *record = tn_claim_record(report, item);\nif (!record) return;", condition)
  self:line("record[TN_SITE] = %d;", #self.sites)
  for i, value in ipairs(values) do
    self:line("record[TN_VALUES + %d] = %s;", i - 1, scalars.to_word(value, site.types and site.types[i] or "int64"))
  end
  self:line("return;\n}")
end

--- Opens a block in which `at` points to where the statement's first `count` indices lead.
---@param statement tenon.ir.Statement
---@param count integer
function Writer:locate(statement, count)
  local x = self:text(statement[1])
  self:line("{\nTN_GLOBAL %s *at = %s;\nint64_t k;", C_TYPES[statement[1].dtype], x)
  for d = 0, count - 1 do
    local index, size = self:text(statement[d + 2]), ("%s_n%d"):format(x, d)
    if self.grid.is_in_range and not statement.is_checked then
      self:line("k = %s;", index)
    else
      self:line("k = %s < 0 ? %s + %s : %s;", index, index, size, index)
      local site = { statement = statement, kind = "index" }
      self:fail_if(("(uint64_t)k >= (uint64_t)%s"):format(size), site, { index, size, tostring(d) })
    end
    self:line("at += k * %s_s%d;", x, d)
  end
end

--- Makes a tensor variable show the dims of another, from `first` on.
---@param view tenon.ir.Variable
---@param source string
---@param first integer
function Writer:copy_dims(view, source, first)
  local name = self:text(view)
  for d = 0, view.ndim - 1 do
    self:line("%s_n%d = %s_n%d; %s_s%d = %s_s%d;", name, d, source, first + d, name, d, source, first + d)
  end
end

--- Adds a heap. Neighbouring threads have neighbouring elements there, so that their accesses coalesce.
---@param dtype string
---@return string
function Writer:new_heap(dtype)
  self.heaps[#self.heaps + 1] = ir.tensor(dtype, 2)
  return self:text(self.heaps[#self.heaps])
end

---@param statement tenon.ir.Statement
---@return string
function Writer:label(statement)
  self.labels = self.labels + 1
  self.names[statement] = "end" .. self.labels
  return self.names[statement]
end

function Writer:poll()
  if not self.grid.can_stop then return end
  self:line("if (++ticks %% %d == 0 && ((volatile TN_GLOBAL int64_t *)report)[TN_STOP]) return;", TICKS_BETWEEN_POLLS)
end

---@type table<string, fun(writer: tenon.DeviceWriter, statement: tenon.ir.Statement, result: string)>
local STATEMENTS = {}

---@param body tenon.ir.Statement[]
function Writer:body(body)
  for _, statement in ipairs(body) do
    local result = statement.result and self:text(statement.result)
    local write = STATEMENTS[statement.op] or STATEMENTS.arithmetic
    write(self, statement, result --[[@as string]])
  end
end

function STATEMENTS.arithmetic(writer, statement, result)
  local texts, types = writer:operands(statement)
  if types[#types] ~= "tensor" then
    return writer:line("%s = %s;", result, scalars.arithmetic(statement.op, types[#types], texts))
  end
  writer:line("%s = %s;", result, texts[1])
  writer:copy_dims(statement.result, texts[1], 0)
end

function STATEMENTS.elementwise(writer, statement, result)
  writer:line("%s", scalars.elementwise(statement.name, result, writer:operands(statement)))
end

function STATEMENTS.convert(writer, statement, result)
  local dtype = statement.dtype or statement.result.type
  local element = scalars.encode(writer:text(statement[1]), ir.type_of(statement[1]), dtype)
  writer:line("%s = %s;", result, scalars.decode(element, dtype))
end

function STATEMENTS.size(writer, statement, result)
  writer:line("%s = %s_n%d;", result, writer:text(statement[1]), statement.dim)
end

function STATEMENTS.row(writer, statement, result)
  writer:locate(statement, 1)
  writer:line("%s = at;\n}", result)
  writer:copy_dims(statement.result, writer:text(statement[1]), 1)
end

function STATEMENTS.load(writer, statement, result)
  local dtype = assert(statement[1].dtype)
  local compute = core.dtypes[dtype].compute
  writer:locate(statement, #statement - 1)
  writer:line("%s element = %s;", C_TYPES[compute], scalars.decode("*at", dtype))
  writer:line("%s = %s;\n}", result, scalars.encode("element", compute, statement.result.type))
end

function STATEMENTS.store(writer, statement)
  local value = statement[#statement]
  writer:locate(statement, #statement - 2)
  writer:line("*at = %s;\n}", scalars.encode(writer:text(value), ir.type_of(value), statement[1].dtype))
end

-- Devices have atomic operations only on whole words, so a narrow float is changed within its word.
local NARROW_SUM = [[
int shift = 8 * ((uint64_t)at & 3);
TN_GLOBAL uint32_t *word = (TN_GLOBAL uint32_t *)((TN_GLOBAL char *)at - shift / 8);
uint32_t seen = *(volatile TN_GLOBAL uint32_t *)word, old;
do {
old = seen;
%s before = old >> shift;
double sum = (double)%s + %s;
%s after = %s;
seen = tn_compare_and_swap(word, old, old ^ (uint32_t)(before ^ after) << shift);
} while (seen != old);
}]]

local ATOMIC_UPDATE = [[
$W seen = *(volatile TN_GLOBAL $W *)at, old;
do {
old = seen;
$T before = $from(old), after;
$combine
if (($W)$to(after) != old) seen = $swap((TN_GLOBAL $W *)at, old, ($W)$to(after));
} while (seen != old);
}]]

--- Combines a term into the element at `at`, atomically, with an elementwise op. Both have one type of 4 or 8 bytes.
---@param op string
---@param term string
---@param type string
function Writer:update_atomically(op, term, type)
  local is_wide, is_float = core.dtypes[type].size == 8, core.dtypes[type].kind == "float"
  local word = is_wide and "uint64_t" or "uint32_t"
  if op == "add" and is_float then return self:line("tn_atomic_add_%s(at, %s);\n}", type, term) end
  if op == "add" then return self:line("tn_atomic_add_%s((TN_GLOBAL %s *)at, (%s)%s);\n}", word, word, word, term) end
  self:line(
    "%s",
    ATOMIC_UPDATE:gsub("%$(%a+)", {
      W = word,
      T = C_TYPES[type],
      from = is_float and (is_wide and "tn_double_of" or "tn_float_of") or "",
      to = is_float and (is_wide and "tn_word_of" or "tn_bits_of") or "",
      swap = is_wide and "tn_compare_and_swap_wide" or "tn_compare_and_swap",
      combine = scalars.elementwise(op, "after", { "before", term }, { type, type }),
    })
  )
end

function STATEMENTS.accumulate(writer, statement)
  local dtype, term = assert(statement[1].dtype), writer:text(statement[#statement])
  local stored = C_TYPES[dtype]
  writer:locate(statement, #statement - 2)
  if statement.name then
    writer:update_atomically(statement.name, term, dtype)
  elseif not statement.is_shared then
    writer:line("double sum = (double)%s + %s;", scalars.decode("*at", dtype), term)
    writer:line("*at = %s;\n}", scalars.encode("sum", "float64", dtype))
  elseif core.dtypes[dtype].size >= 4 then
    writer:line("tn_atomic_add_%s(at, (%s)%s);\n}", dtype, stored, term)
  else
    writer:line(
      NARROW_SUM,
      stored,
      scalars.decode("before", dtype),
      term,
      stored,
      scalars.encode("sum", "float64", dtype)
    )
  end
end

function STATEMENTS.scratch(writer, statement, result)
  local heap = writer:new_heap(statement.result.dtype)
  writer:line("{\ndouble needed = 1;\nint64_t stride = %s_s0;", heap)
  for d = #statement - 1, 0, -1 do
    local size = writer:text(statement[d + 1])
    writer:fail_if(size .. " < 0", { statement = statement, kind = "size" }, { size })
    writer:line("%s_n%d = %s; %s_s%d = stride;", result, d, size, result, d)
    writer:line("stride = (uint64_t)stride * %s; needed *= %s;", size, size)
  end
  local site = { statement = statement, kind = "full", heap = #writer.heaps, types = { "float64" } }
  writer:fail_if(("needed > %s_n0"):format(heap), site, { "needed" })
  writer:line("%s = %s + thread;", result, heap)
  writer:line("for (int64_t k = 0; k < (int64_t)needed; k++) %s[k * %s_s0] = 0;\n}", result, heap)
end

-- A stack's variable is the number of its items.
function STATEMENTS.stack(writer, statement, result)
  writer.heap_of[statement.result] = { name = writer:new_heap("int64"), number = #writer.heaps }
  writer:line("%s = 0;", result)
end

function STATEMENTS.push(writer, statement)
  local texts, types = writer:operands(statement)
  local top, heap = texts[1], writer.heap_of[statement[1]]
  local site = { statement = statement, kind = "full", heap = heap.number, types = { "float64" } }
  writer:fail_if(("%s == %s_n0"):format(top, heap.name), site, { ("(8.0 * %s)"):format(top) })
  writer:line("%s[%s++ * %s_s0 + thread] = %s;", heap.name, top, heap.name, scalars.to_word(texts[2], types[2]))
end

function STATEMENTS.pop(writer, statement, result)
  local top, heap = writer:text(statement[1]), writer.heap_of[statement[1]].name
  writer:fail_if(top .. " == 0", { statement = statement, kind = "empty" }, {})
  local word = ("%s[--%s * %s_s0 + thread]"):format(heap, top, heap)
  writer:line("%s = %s;", result, scalars.from_word(word, statement.result.type))
end

function STATEMENTS.fail(writer, statement)
  local texts, types = writer:operands(statement)
  writer:fail_if("1", { statement = statement, kind = "fail", types = types }, texts)
end

STATEMENTS["if"] = function(writer, statement)
  writer:line("if (%s) {", writer:text(statement[1]))
  writer:body(statement.body)
  writer:line("} else {")
  writer:body(statement.otherwise or {})
  writer:line("}")
end

STATEMENTS["break"] = function(writer, statement) writer:line("goto %s;", writer.names[statement.target]) end

function STATEMENTS.block(writer, statement)
  local label = writer:label(statement)
  writer:line(statement.op == "loop" and "for (;;) {" or "{")
  if statement.op == "loop" then writer:poll() end
  writer:body(statement.body)
  writer:line("}\n%s:;", label)
end
STATEMENTS.loop = STATEMENTS.block

-- Each warp combines its own values, and then the warps' totals are combined pairwise. Every lane gets the result.
local ACROSS_LANES = [[
{
$T other;
TN_LOCAL $T *totals = (TN_LOCAL $T *)shared;
for (int mask = TN_WARP / 2; mask > 0; mask /= 2) {
other = TN_SHUFFLE($v, mask);
$combine
}
if (TN_LANES > TN_WARP) {
int warp = TN_LANE / TN_WARP, leads = TN_LANE % TN_WARP == 0;
if (leads) totals[warp] = $v;
TN_BARRIER;
for (int half_way = TN_LANES / TN_WARP / 2; half_way > 0; half_way /= 2) {
if (leads && warp < half_way) {
other = totals[warp + half_way];
$combine
totals[warp] = $v;
}
TN_BARRIER;
}
$v = totals[0];
}
}]]

STATEMENTS["for"] = function(writer, statement, result)
  local is_shared, label = statement.parallel and writer.grid.is_grouped, writer:label(statement)
  local first, step = is_shared and "TN_LANE" or "0", is_shared and "TN_LANES" or "1"
  if is_shared and statement.follows_barrier then writer:line("TN_BARRIER;") end
  writer:line("for (int64_t i = %s, count = %s; i < count; i += %s) {", first, writer:text(statement[1]), step)
  writer:line("%s = i;", result)
  writer:poll()
  writer:body(statement.body)
  writer:line("}\n%s:;", label)
  for _, reduction in ipairs(is_shared and statement.reduces or {}) do
    local total, type = writer:text(reduction.variable), reduction.variable.type
    local combine = scalars.elementwise(reduction.op, total, { total, "other" }, { type, type })
    writer:line("%s\nTN_BARRIER;", (ACROSS_LANES:gsub("%$(%a+)", { T = C_TYPES[type], v = total, combine = combine })))
  end
end

--- Declares a variable. A parameter takes its value from the launch's buffers and words.
---@param variable tenon.ir.Variable
---@param counts { buffers: integer, words: integer }? How many of each the earlier parameters have taken.
function Writer:declare(variable, counts)
  local name = self:text(variable)
  local function word()
    if not counts then return "0" end
    counts.words = counts.words + 1
    return ("arguments.words[%d]"):format(counts.words - 1)
  end
  if variable.type == "stack" then return self:line("int64_t %s = 0;", name) end
  if variable.type ~= "tensor" then
    return self:line("%s %s = %s;", C_TYPES[variable.type], name, scalars.from_word(word(), variable.type))
  end
  local pointer = ("TN_GLOBAL %s *"):format(C_TYPES[variable.dtype])
  if counts then counts.buffers = counts.buffers + 1 end
  self:line(
    "%s%s = (%s)(%s);",
    pointer,
    name,
    pointer,
    counts and ("buffer%d + %s"):format(counts.buffers, word()) or "0"
  )
  for d = 0, variable.ndim - 1 do
    self:line("int64_t %s_n%d = %s;", name, d, word())
  end
  for d = 0, variable.ndim - 1 do
    local stride = word()
    self:line("int64_t %s_s%d = %s;", name, d, variable.has_unit_stride and d == variable.ndim - 1 and "1" or stride)
  end
end

local KERNEL = [[
typedef struct { int64_t words[%d]; } words;
%s {
TN_SHARED int64_t shared[TN_LARGEST_GROUP / TN_WARP];
int64_t thread = TN_GROUP * TN_LANES + TN_LANE;
uint32_t ticks = %d;
for (int64_t item = %s; item < arguments.words[0]; item += %s) {
%s
%s
}
}
]]

--- The launch's first word is the number of iterations. The grid's parameters follow, and then its heaps.
---@param grid tenon.ir.Grid
---@param driver string
---@return tenon.DeviceSource
return function(grid, driver)
  local fields =
    { grid = grid, lines = {}, names = {}, variables = {}, sites = {}, heaps = {}, heap_of = {}, labels = 0 }
  local writer, dialect = setmetatable(fields, Writer), dialects[driver]
  writer:line("%s = item;", writer:text(grid.index))
  writer:poll()
  writer:body(grid.body)
  local body = table.concat(writer.lines, "\n")

  -- Each iteration starts from the arguments, and from zeros.
  local counts, is_declared, heaps = { buffers = 0, words = 1 }, {}, {}
  writer.lines = {}
  for _, parameters in ipairs({ grid.parameters, writer.heaps }) do
    for _, parameter in ipairs(parameters) do
      writer:declare(parameter, counts)
      is_declared[parameter] = true
    end
  end
  for _, variable in ipairs(writer.variables) do
    if not is_declared[variable] then writer:declare(variable) end
  end
  for i, heap in ipairs(writer.heaps) do
    heaps[i] = heap.dtype
  end

  local parameters = { "TN_GLOBAL int64_t *report" }
  for i = 1, counts.buffers do
    parameters[#parameters + 1] = "TN_GLOBAL char *buffer" .. i
  end
  parameters[#parameters + 1] = "words arguments"
  local kernel = KERNEL:format(
    counts.words,
    dialect.signature:format(table.concat(parameters, ", ")),
    dialect.first_tick,
    grid.is_grouped and "TN_GROUP" or "thread",
    grid.is_grouped and "TN_GROUPS" or "TN_GROUPS * TN_LANES",
    table.concat(writer.lines, "\n"),
    body
  )
  return { text = dialect.prelude .. runtime .. kernel, sites = writer.sites, heaps = heaps }
end
