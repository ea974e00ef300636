-- Learns from a model's chat template how its conversations are written. The template is not run: it is searched for
-- the marks of the two usual formats.
local files = require("llama.files")

---@class llama.ChatMarks A message is `open`, its role, `after_role`, `gap`, its text, `close` and `tail`.
---@field open string
---@field after_role? string
---@field gap string
---@field close string
---@field tail string

---@class llama.ChatFormat
---@field marks llama.ChatMarks
---@field first_id? integer The token that starts a conversation.
---@field system? string What the system says by default.
---@field trims boolean Whether a message loses the space around it.

local template = {}

---@type llama.ChatMarks[]
local KNOWN_MARKS = {
  { open = "<|im_start|>", gap = "\n", close = "<|im_end|>", tail = "\n" },
  { open = "<|start_header_id|>", after_role = "<|end_header_id|>", gap = "\n\n", close = "<|eot_id|>", tail = "" },
}

local function as_pattern(text) return (text:gsub("%p", "%%%0")) end

---@param marks llama.ChatMarks
---@param role string
---@return string
local function header_pattern(marks, role)
  return as_pattern(marks.open .. role .. (marks.after_role or "") .. marks.gap)
end

--- An answer must be asked for by its header alone, with the end of a string or a tag after it.
---@param source string
---@param marks llama.ChatMarks
---@param specials table<string, integer>
---@return boolean
local function is_written_with(source, marks, specials)
  local has_tokens = specials[marks.open] and specials[marks.close] and specials[marks.after_role or marks.open]
  return has_tokens ~= nil and source:find(header_pattern(marks, "assistant") .. "['\"{]") ~= nil
end

--- A system message that is spelled out in the template, and not put together from variables.
---@param source string
---@param marks llama.ChatMarks
---@return string?
local function usual_system(source, marks)
  for message in source:gmatch(header_pattern(marks, "system") .. "(.-)" .. as_pattern(marks.close)) do
    local is_computed = message:find("{[{%%]") or message:find("['\"]%s*[+~]") or message:find("[}%%]}")
    if not is_computed then return (message:gsub("\\(%p)", "%1")) end
  end
end

---@param source string
---@param marks llama.ChatMarks
---@param settings table
---@return string?
local function first_token(source, marks, settings)
  local token = type(settings.bos_token) == "table" and settings.bos_token.content or settings.bos_token
  if type(token) ~= "string" then return nil end
  local is_spelled_out = token ~= marks.open and token ~= marks.close and source:find(token, 1, true)
  return (is_spelled_out or source:find("bos_token")) and token or nil
end

--- A model may have a list of templates with names, of which "default" is for plain conversations.
---@param given any
---@return any
local function default_of(given)
  if type(given) ~= "table" then return given end
  for _, entry in ipairs(given) do
    if type(entry) == "table" and entry.name == "default" then return entry.template end
  end
  return given.default
end

---@param folder string
---@param tokenizer llama.Tokenizer
---@return llama.ChatFormat
function template.read(folder, tokenizer)
  local own_file, settings_file = folder .. "/chat_template.jinja", folder .. "/tokenizer_config.json"
  local settings = files.exists(settings_file) and files.read_json(settings_file) or {}
  local given = files.exists(own_file) and files.read(own_file) or default_of(settings.chat_template)
  local source = type(given) == "string" and given:gsub("\\n", "\n") or ""
  for _, marks in ipairs(KNOWN_MARKS) do
    if is_written_with(source, marks, tokenizer.specials) then
      local first = first_token(source, marks, settings)
      if first and not tokenizer.specials[first] then error(("%s lacks the token %s"):format(folder, first), 0) end
      local system, trims = usual_system(source, marks), source:find("|%s*trim") ~= nil
      return { marks = marks, first_id = tokenizer.specials[first], system = system, trims = trims }
    end
  end
  local message = "%s has no chat template in the ChatML or Llama 3 format; give it a text to continue, with --complete"
  error(message:format(folder), 0)
end

return template
