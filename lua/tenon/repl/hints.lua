-- How Lua spells what a Python programmer has typed, for entries that do not compile.
local lexer = require("tenon.util.lexer")

local hints = {}

-- Each pattern is for the kinds of an entry's tokens, with a space around each, and fits little or no valid Lua.
local HINTS = {
  { " @ ", "a matrix product is a:matmul(b)" },
  { " %* %* ", "a power is x ^ 2" },
  { " ! = ", "write a ~= b, or a:ne(b) for tensors" },
  { " [-+*/] = ", "write x = x + y, or x:add_(y) to change a tensor in place" },
  { " [:.] repeat ", "Lua reserves 'repeat', so the op is called 'rep'" },
  { " [(=] %[ ", "a list is written in braces: { 1, 2 }" },
  { " %[ : ", 'a slice is a string: x["1:, ::2"]' },
  { " number : ", 'a slice is a string: x["1:, ::2"]' },
  { " %[ %w+ , ", 'several indices are a string or a list: x["0, 1"], x[{ i, j }]' },
  { " %( [^{})]-name = ", "keywords are a last table: x:sum({ dim = 1 })" },
  { " %? $", "the question mark goes first: ?softmax" },
}

local MAX_TOKENS = 200

--- Gives the syntax error, with a hint on a line of its own if there is one.
---@param problem string
---@param text string
---@return string
function hints.explain(problem, text)
  local wanted, number, kinds = tonumber(problem:match("^[^:]*:(%d+):")), 0, {}
  for line in (text .. "\n"):gmatch("(.-)\n") do
    number = number + 1
    for _, token in ipairs(number == wanted and lexer.tokens(line) or {}) do
      kinds[#kinds + 1] = token.kind
    end
  end
  local outline = " " .. table.concat(kinds, " ", 1, math.min(#kinds, MAX_TOKENS)) .. " "
  for _, hint in ipairs(HINTS) do
    if outline:find(hint[1]) then return problem .. "\n  hint: " .. hint[2] end
  end
  return problem
end

return hints
