-- Sends the files 1, 2, ... of a folder in turn, and prints the result as JSON.
local bodies, requests, sent, run = {}, {}, 0, nil

function init(args)
  wrk.method, run = "POST", args[1]:match("[^/]+$")
  for index = 1, tonumber(args[2]) do
    local file = io.open(args[1] .. "/" .. index, "rb")
    bodies[index] = file:read("*a")
    file:close()
    if not bodies[index]:find("@ID@", 1, true) then
      requests[index] = wrk.format(nil, nil, nil, bodies[index])
    end
  end
end

function request()
  sent = sent + 1
  local index = sent % #bodies + 1
  return requests[index]
    or wrk.format(nil, nil, nil, (bodies[index]:gsub("@ID@", run .. "-" .. sent)))
end

function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print(string.format('{"requests": %d, "seconds": %f, "errors": %d, "p99_seconds": %f}',
    summary.requests, summary.duration / 1e6, errors, latency:percentile(99) / 1e6))
end
