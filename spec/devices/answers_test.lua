-- The recorded cases of every op, in float32, give on a device what they give on the CPU, or say that they have no form.
-- With TENON_DEVICE_STEP=n only every nth is tried, since each may compile kernels of its own.
local answers = require("spec.support.answers")
local device = require("spec.support.device")
local expect = require("spec.support.expect")

local STEP = tonumber(os.getenv("TENON_DEVICE_STEP")) or 1
local TOLERANCE, LEAST_SHARE = 2e-4, 0.95

-- These place their result as they are told, wherever their arguments are.
local function chooses_device(name, case)
  return case.keywords and case.keywords.device or name == "to.device" or name:find("^linspace%.")
end

--- A case's tensors in float32, or nil if it is of another kind of number.
local function float32_tensors(case)
  local tensors, has_float = answers.fresh_tensors(case), false
  for i, x in ipairs(tensors) do
    if x:is_complex() or x:is_floating_point() and x:element_size() < 4 then return nil end
    if x:is_floating_point() then
      tensors[i], has_float = x:float(), true
    end
  end
  return has_float and tensors or nil
end

--- The results of a case, its arguments afterwards, and then its gradients.
local function outcome(name, case, where)
  local function place()
    local tensors = float32_tensors(case)
    for i, x in ipairs(tensors) do
      tensors[i] = x:to(where)
    end
    return tensors
  end
  local tensors = place()
  local results = answers.run(name, case, tensors)
  return answers.tensors_in({ results, tensors, case.gradients and answers.gradients(name, case, place()) or {} })
end

local function compare(got, wanted)
  assert(got.device == device.name and got.dtype == wanted.dtype, ("it is %s on %s"):format(got.dtype, got.device))
  expect.shape(got, wanted.shape)
  if not (wanted:is_floating_point() or wanted:is_complex()) then return expect.equal(got, wanted) end
  local scale = wanted:numel() > 0 and math.max(wanted:abs():nan_to_num(0, 0, 0):max():item(), 1) or 1
  expect.close(got:to("cpu") / scale, wanted / scale, TOLERANCE)
end

--- Gives whether the device has a form for a case.
local function try(name, case, wanted)
  local has_run, got = pcall(outcome, name, case, device.name)
  if not has_run then
    assert(got:find("no form for") and got:find(device.name, 1, true), got)
    return false
  end
  assert(#got == #wanted, "the number of results differs")
  for i, x in ipairs(got) do
    compare(x, wanted[i])
  end
  return true
end

describe("the recorded cases on a device", function()
  local lines_by_name, seen, tried, refused = answers.read_cases(), 0, 0, {}

  for _, name in ipairs(answers.sorted_keys(lines_by_name)) do
    local chosen = {}
    for _, line in ipairs(lines_by_name[name]) do
      local case = answers.parse(line)
      if not chooses_device(name, case) and float32_tensors(case) then
        if seen % STEP == 0 then chosen[#chosen + 1] = line end
        seen = seen + 1
      end
    end

    if chosen[1] then
      it("hold for " .. name, function()
        for _, line in ipairs(chosen) do
          local case = answers.parse(line)
          local has_run, wanted = pcall(outcome, name, case, "cpu") -- a case may name float64 in its arguments
          if has_run then
            local agrees, has_form = pcall(try, name, case, wanted)
            assert(agrees, ("%s:%d: %s"):format(answers.PATH, line.number, has_form))
            tried, refused[#refused + 1] = tried + 1, not has_form and name or nil
          end
        end
      end)
    end
  end

  it("nearly all have a form", function()
    print(("%d of %d cases ran on %s"):format(tried - #refused, tried, device.name))
    assert(tried > 0 and #refused <= (1 - LEAST_SHARE) * tried, "no form for " .. table.concat(refused, " "))
  end)
end)
