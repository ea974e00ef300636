-- Recurrent layers. Each multiplies its whole input at once, and then scans over time with only the state's product.
local bundled = require("tenon.registry.bundled")
local floats = require("ops.lib.floats")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

---@class tenon.Cell
---@field gates integer The weights have this many rows for each hidden unit.
---@field states integer 2 for an LSTM, whose cell state follows the hidden one.
---@field keeps_apart? boolean It does more with the products of its input and its state than to add them.
---@field update fun(gates: tenon.Tensor, state: tenon.Tensor[], from_input: tenon.Tensor): tenon.Tensor[]

---@class tenon.CellWeights
---@field input tenon.Tensor
---@field state tenon.Tensor
---@field input_bias? tenon.Tensor
---@field state_bias? tenon.Tensor
---@field projection? tenon.Tensor

local aten, prims = bundled.aten, bundled.prims
local check, map = support.check, support.map

---@param x tenon.Tensor
---@param count integer
---@return tenon.Tensor ...
local function gates_of(x, count)
  local width = x:size(-1) // count
  return table.unpack(map(support.range(0, count), function(gate) return x:narrow(-1, gate * width, width) end))
end

local LSTM = { gates = 4, states = 2 }

function LSTM.update(gates, state)
  local input, forget, candidate, output = gates_of(gates, 4)
  local memory = forget:sigmoid() * state[2] + input:sigmoid() * candidate:tanh()
  return { output:sigmoid() * memory:tanh(), memory }
end

local GRU = { gates = 3, states = 1, keeps_apart = true }

function GRU.update(from_state, state, from_input)
  local input_reset, input_update, input_new = gates_of(from_input, 3)
  local state_reset, state_update, state_new = gates_of(from_state, 3)
  local candidate = (input_new + (input_reset + state_reset):sigmoid() * state_new):tanh()
  return { (state[1] - candidate) * (input_update + state_update):sigmoid() + candidate }
end

local TANH = { gates = 1, states = 1, update = function(gates) return { gates:tanh() } end }
local RELU = { gates = 1, states = 1, update = function(gates) return { gates:relu() } end }

--- Checks one cell's tensors against one another, and gives the weights in the working dtype. Two biases that
--- would only be added become one.
---@param cell tenon.Cell
---@param x tenon.Tensor
---@param state tenon.Tensor[]
---@param given tenon.CellWeights
---@param dtype string
---@return tenon.CellWeights
local function checked(cell, x, state, given, dtype)
  local batch, hidden, emitted = x:size(-2), state[#state]:size(-1), state[1]:size(-1)
  floats.shaped("the hidden state", state[1], { batch, given.projection and emitted or hidden })
  floats.shaped("the cell state", state[#state], { batch, hidden })
  local rows, weights = cell.gates * hidden, {}
  local shapes = { input = { rows, x:size(-1) }, state = { rows, emitted }, projection = { emitted, hidden } }
  for name, weight in pairs(given) do
    check(weight.dtype == dtype, "the input is %s, but a weight is %s", dtype, weight.dtype)
    local what = shapes[name] and ("the %s weight"):format(name) or "a bias"
    weights[name] = support.widen(floats.shaped(what, weight, shapes[name] or { rows }))
  end
  if weights.state_bias and not cell.keeps_apart then
    weights.input_bias, weights.state_bias = weights.state_bias + (weights.input_bias or 0), nil
  end
  return weights
end

---@param cell tenon.Cell
---@param weights tenon.CellWeights
---@param state tenon.Tensor[]
---@param from_input tenon.Tensor
---@return tenon.Tensor[]
local function advance(cell, weights, state, from_input)
  local addend = from_input
  if cell.keeps_apart then addend = weights.state_bias end
  local following = cell.update(prims.matmul(state[1], weights.state:t(), addend), state, from_input)
  if weights.projection then following[1] = aten.linear(following[1], weights.projection) end
  return following
end

---@param cell tenon.Cell
---@param x tenon.Tensor
---@param state tenon.Tensor|tenon.Tensor[]
---@param ndim integer
---@return tenon.Tensor[] In the working dtype.
local function first_state(cell, x, state, ndim)
  state = type(state) == "table" and state or { state }
  check(x.ndim == ndim, "the input needs %d dims, but its shape is %s", ndim, x.shape)
  check(#state == cell.states, "hx must hold %d tensors, not %d", cell.states, #state)
  return map(state, function(part)
    check(part.ndim == ndim, "a state needs %d dims, but its shape is %s", ndim, part.shape)
    check(part.dtype == x.dtype, "the input is %s, but a state is %s", x.dtype, part.dtype)
    return support.widen(part)
  end)
end

---@param tensors tenon.Tensor[]
---@param dtype string
---@return tenon.Tensor ...
local function results_in(tensors, dtype)
  return table.unpack(map(tensors, function(x) return support.is_inexact(dtype) and x:to(dtype) or x end))
end

---@param cell tenon.Cell
---@return function
local function one_step(cell)
  return function(x, state, input, hidden, input_bias, state_bias)
    state = first_state(cell, x, state, 2)
    local given = { input = input, state = hidden, input_bias = input_bias, state_bias = state_bias }
    local weights = checked(cell, x, state, given, x.dtype)
    local from_input = aten.linear(support.widen(x), weights.input, weights.input_bias)
    return results_in(advance(cell, weights, state, from_input), x.dtype)
  end
end

--- Cuts PyTorch's flat list of parameters into those of each layer and direction.
---@param parameters tenon.Tensor[]
---@param count integer
---@param has_biases boolean
---@param is_projected boolean
---@return tenon.CellWeights[]
local function grouped(parameters, count, has_biases, is_projected)
  local biases = has_biases and { "input_bias", "state_bias" } or {}
  local names = support.concat("input", "state", biases, is_projected and { "projection" } or {})
  check(#parameters / #names == count, "%d cells need %d parameters each, not %d in all", count, #names, #parameters)
  return map(support.range(0, count), function(index)
    local weights = {}
    for i, name in ipairs(names) do
      weights[name] = parameters[index * #names + i]
    end
    return weights
  end)
end

--- Runs one cell over `x`, whose dim 0 is time. Gives its last state and all its hidden ones.
---@param cell tenon.Cell
---@param x tenon.Tensor
---@param state tenon.Tensor[]
---@param weights tenon.CellWeights
---@param is_reversed boolean
---@return tenon.Tensor[]
---@return tenon.Tensor
local function sweep(cell, x, state, weights, is_reversed)
  local function step(before, from_input)
    local after = advance(cell, weights, before, from_input)
    return after, after[1]
  end
  return require("tenon").scan(
    step,
    state,
    aten.linear(x, weights.input, weights.input_bias),
    { reverse = is_reversed }
  )
end

---@param cell tenon.Cell
---@return function
local function layers(cell)
  return function(x, state, parameters, has_biases, layer_count, dropout, train, is_bidirectional, batch_first)
    state = first_state(cell, x, state, 3)
    local dtype, directions = x.dtype, is_bidirectional and 2 or 1
    local count = #state[1]
    check(count > 0 and count / directions == layer_count, "hx needs a row for each layer and direction, not %d", count)
    check(#state[#state] == count, "the two states have %d and %d rows", count, #state[#state])
    local groups = grouped(parameters, count, has_biases, state[1]:size(2) ~= state[#state]:size(2))
    x = support.widen(batch_first and x:transpose(0, 1) or x)
    check(#x > 0, "the sequence is empty")

    local lasts = {}
    for layer = 0, layer_count - 1 do
      if layer > 0 and train then x = aten.dropout(x, dropout, true) end
      local outputs = {}
      for direction = 1, directions do
        local index = layer * directions + direction
        local first = map(state, function(part) return part[index - 1] end)
        local weights = checked(cell, x, first, groups[index], dtype)
        lasts[index], outputs[direction] = sweep(cell, x, first, weights, direction == 2)
      end
      x = is_bidirectional and aten.cat(outputs, 2) or outputs[1]
    end
    local finals = map(state, function(_, k)
      return aten.stack(map(lasts, function(last) return last[k] end))
    end)
    return results_in(support.concat(batch_first and x:transpose(0, 1) or x, finals), dtype)
  end
end

local function small(...) return samples.between(-0.7, 0.7, ...) end

---@param cell tenon.Cell
---@param ... integer
---@return tenon.Tensor|tenon.Tensor[]
local function sample_state(cell, ...) return cell.states == 2 and { small(...), small(...) } or small(...) end

---@param cell tenon.Cell
---@return fun(): any[][]
local function layer_examples(cell)
  return function()
    local rows, stacked = 2 * cell.gates, {}
    for i, width in ipairs({ 1, 2, 1, 2, 4, 2, 4, 2 }) do
      stacked[i] = small(rows, width)
    end
    local biased = { small(rows, 3), small(rows, 2), small(rows), small(rows) }
    return {
      { samples.real(3, 2, 3), sample_state(cell, 1, 2, 2), biased, true, 1, 0.0, false, false, false },
      { samples.real(1, 3, 1), sample_state(cell, 4, 1, 2), stacked, false, 2, 0.0, false, true, true },
    }
  end
end

---@param cell tenon.Cell
---@return fun(): any[][]
local function step_examples(cell)
  return function()
    local rows = 2 * cell.gates
    return { { samples.real(2, 3), sample_state(cell, 2, 2), small(rows, 3), small(rows, 2), small(rows), small(rows) } }
  end
end

local LAYERS = "%s.input(Tensor input, %s hx, Tensor[] params, bool has_biases, int num_layers, float dropout, "
  .. "bool train, bool bidirectional, bool batch_first) -> (%s)"
local STEP = "%s_cell(Tensor input, %s hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> %s"

for _, row in ipairs({
  { "lstm", LSTM, "long short-term memory" },
  { "gru", GRU, "gated recurrent units" },
  { "rnn_tanh", TANH, "plain recurrent units with `tanh`" },
  { "rnn_relu", RELU, "plain recurrent units with `relu`" },
}) do
  local name, cell, description = row[1], row[2], row[3]
  local is_paired = cell.states == 2
  local state_type = is_paired and "Tensor[]" or "Tensor"
  aten:op(LAYERS:format(name, state_type, ("Tensor"):rep(cell.states + 1, ", ")), layers(cell), {
    doc = ("Layers of %s. Gives the last layer's output at each step, and each layer's last state."):format(
      description
    ),
    examples = layer_examples(cell),
  })
  aten:op(STEP:format(name, state_type, is_paired and "(Tensor, Tensor)" or "Tensor"), one_step(cell), {
    doc = ("One step of `%s`, from a state to the next."):format(name),
    examples = step_examples(cell),
    inplace = false,
  })
end
