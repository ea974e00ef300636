-- Chats with a Llama. `make llama` downloads one and runs this; docs/llama.md has the details.
--
--   build/tenon examples/llama/main.lua FOLDER [options]
package.path = (arg[0]:match("^(.*)/") or ".") .. "/../?.lua;" .. package.path

local Chat = require("llama.chat")
local files = require("llama.files")
local Generator = require("llama.generator")
local Model = require("llama.model")
local command_line = require("llama.options")
local perplexity = require("llama.perplexity")
local sampling = require("llama.sampling")
local template = require("llama.template")
local tn = require("tenon")
local Tokenizer = require("llama.tokenizer")

local BAR_WIDTH = 30
local CUT_SHORT = { length = "; cut short by --length", context = "; cut short by the full context" }

-- Only what the model writes goes to standard output.
local function note(message, ...) io.stderr:write(message:format(...)) end

local function write(text) assert(io.stdout:write(text)):flush() end

---@param share number
local function show_progress(share)
  local done = math.floor(share * BAR_WIDTH)
  note("\rquantising [%s%s] %3d%%", ("#"):rep(done), (" "):rep(BAR_WIDTH - done), math.floor(100 * share))
  if share == 1 then note("\n") end
end

---@param options llama.Options
---@return llama.Model
local function load_model(options)
  return Model.load(options.folder, options, options.precision == "int4" and show_progress or nil)
end

---@param ids integer[]
---@param ending llama.Ending
---@param start number
local function finish_answer(ids, ending, start)
  write("\n")
  note("(%d tokens in %.2f s%s)\n", #ids, tn.clock() - start, CUT_SHORT[ending] or "")
end

---@param options llama.Options
---@param tokenizer llama.Tokenizer
local function converse(options, tokenizer)
  local format = template.read(options.folder, tokenizer)
  local generator = Generator.new(load_model(options), tokenizer, sampling.new(options))
  local chat = Chat.new(generator, format, options.system)
  local function answer(question)
    local start = tn.clock()
    local reply, problem = chat:reply(question, options.length, write)
    if not reply then return problem end
    finish_answer(reply.ids, reply.ending, start)
    if reply.forgotten > 0 then note("(the context was full; earlier turns forgotten: %d)\n", reply.forgotten) end
  end

  if options.prompt then
    local problem = answer(options.prompt)
    return problem and error(problem, 0)
  end
  note("Type a message. Ctrl-D ends the chat.\n> ")
  for line in io.lines() do
    local problem = line:find("%S") and answer(line)
    note("%s> ", problem and problem .. "\n" or "")
  end
  note("\n")
end

---@param options llama.Options
---@param tokenizer llama.Tokenizer
local function complete(options, tokenizer)
  local prompt = tokenizer:encode_document(options.complete)
  if #prompt == 0 then error("--complete needs some text", 0) end
  local generator = Generator.new(load_model(options), tokenizer, sampling.new(options))
  local start = tn.clock()
  local ids, ending = generator:continue(prompt, options.length, write)
  finish_answer(ids, ending, start)
end

---@param options llama.Options
---@param tokenizer llama.Tokenizer
local function measure(options, tokenizer)
  local ids = tokenizer:encode_document(files.read(options.perplexity))
  write(("perplexity %.3f over %d tokens\n"):format(perplexity(load_model(options), ids), #ids))
end

---@param options llama.Options
local function run(options)
  local task = options.complete and complete or options.perplexity and measure or converse
  task(options, Tokenizer.load(options.folder .. "/tokenizer.json"))
end

local options, misuse = command_line.parse(arg)
if not options then
  note("llama: %s\n\n%s", misuse, command_line.USAGE)
  os.exit(2)
end
if options.help then return write(command_line.USAGE) end
local is_done, problem = pcall(run, options)
if not is_done then
  note("llama: %s\n", problem)
  os.exit(1)
end
