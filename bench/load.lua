-- The wrk script for load.py. Arguments: the body, a file of tokens, the status and the size that every
-- response must have, and the number of responses at which to stop (0 for no limit).
local ffi = require("ffi")
ffi.cdef("int getpid(); int kill(int, int);")
local SIGINT = 2

local requests, sent, status, size, max_responses = {}, 0
local thread
expected_count, wrong_count = 0, 0

function setup(only_thread)
  thread = only_thread
end

function init(args)
  status, size, max_responses = tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
  for token in io.lines(args[2]) do
    wrk.headers["Authorization"] = "Bearer " .. token
    requests[#requests + 1] = args[1] == "" and wrk.format("GET") or wrk.format("POST", nil, nil, args[1])
  end
end

function request()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end

-- A tool error is HTTP 200, but never the size of a result. The tolerance is for the digits of "retry after".
function response(actual_status, _, body)
  if actual_status == status and math.abs(#body - size) <= 2 then
    expected_count = expected_count + 1
  else
    wrong_count = wrong_count + 1
  end
  if expected_count + wrong_count == max_responses then
    wrk.thread:stop()
    ffi.C.kill(ffi.C.getpid(), SIGINT) -- Otherwise wrk sleeps until its duration ends.
  end
end

function done(summary)
  local errors = summary.errors
  print(thread:get("expected_count") .. " " .. thread:get("wrong_count") + errors.connect + errors.read + errors.write)
end
