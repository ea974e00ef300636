-- The command line.
local options = {}

options.USAGE = [[
usage: tenon examples/llama/main.lua FOLDER [options]

Chats with the Llama in FOLDER, a line at a time, until the input ends.

  --prompt TEXT       answer TEXT, and exit
  --complete TEXT     continue TEXT, which is not put in the format of a chat
  --perplexity FILE   measure how well the model predicts the text in FILE
  --system TEXT       the system message (default: the model's own)
  --precision NAME    of the weights: float32, bfloat16 or int4 (default: int4)
  --group-size N      how many int4 weights share a scale: 32, 64 or 128 (default: 32)
  --activations NAME  what int4 weights multiply: int8, or float32 (default: int8)
  --temperature T     0 always takes the likeliest token (default: 0.3)
  --top-k K           choose among the K likeliest tokens, or all if 0 (default: 40)
  --top-p P           and among the likeliest of those that add up to P (default: 0.9)
  --seed N            makes the choices repeatable
  --length N          the most tokens in an answer (default: 512)
]]

---@class llama.Options: llama.SamplingOptions, llama.Format
---@field help? boolean
---@field folder string
---@field prompt? string
---@field complete? string
---@field perplexity? string
---@field system? string
---@field length integer

---@alias llama.Reader { wants: string, read: fun(word: string): any }

---@type llama.Reader
local TEXT = { wants = "a text", read = function(word) return word end }

---@param ... string|integer
---@return llama.Reader
local function one_of(...)
  local names = {}
  for _, name in ipairs({ ... }) do
    names[tostring(name)] = name
  end
  return { wants = "one of " .. table.concat({ ... }, ", "), read = function(word) return names[word] end }
end

---@param wants string
---@param convert fun(word: string): number?
---@param low number
---@param high number?
---@return llama.Reader
local function within(wants, convert, low, high)
  local function read(word)
    local number = convert(word)
    return number and number >= low and number <= (high or math.maxinteger) and number or nil
  end
  return { wants = wants, read = read }
end

local function to_integer(word) return math.tointeger(tonumber(word)) end

local READERS = {
  prompt = TEXT,
  complete = TEXT,
  perplexity = TEXT,
  system = TEXT,
  precision = one_of("float32", "bfloat16", "int4"),
  group_size = one_of(32, 64, 128),
  activations = one_of("int8", "float32"),
  temperature = within("a number from 0 up", tonumber, 0),
  top_k = within("an integer from 0 up", to_integer, 0),
  top_p = within("a number from 0 to 1", tonumber, 0, 1),
  seed = within("an integer from 0 up", to_integer, 0),
  length = within("an integer from 1 up", to_integer, 1),
}

--- Gives nil and the reason if the words are wrong.
---@param words string[]
---@return llama.Options?
---@return string?
function options.parse(words)
  local chosen = { precision = "int4", activations = "int8", temperature = 0.3, top_k = 40, top_p = 0.9, length = 512 }
  chosen.seed = math.random(math.maxinteger)
  local at = 1
  while words[at] do
    local word, value = words[at], words[at + 1]
    if word == "--help" then return { help = true } end
    if word:find("^%-") then
      local name = word:sub(3):gsub("%-", "_")
      local reader = word:find("^%-%-") and READERS[name]
      if not reader then return nil, "unknown option " .. word end
      chosen[name], at = value and reader.read(value), at + 2
      if not chosen[name] then return nil, ("%s needs %s"):format(word, reader.wants) end
    elseif chosen.folder then
      return nil, ("there can be only one folder, not %s and %s"):format(chosen.folder, word)
    else
      chosen.folder, at = word, at + 1
    end
  end
  local tasks = (chosen.prompt and 1 or 0) + (chosen.complete and 1 or 0) + (chosen.perplexity and 1 or 0)
  if tasks > 1 then return nil, "choose one of --prompt, --complete and --perplexity" end
  if not chosen.folder then return nil, "name a model's folder" end
  return chosen
end

return options
