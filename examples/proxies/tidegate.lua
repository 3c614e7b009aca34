-- HAProxy actions that ask `tidegate serve` about a request. See haproxy.cfg.
local SECONDS = 5 -- to wait for the answer, and one more than the longest hold
local OF_THE_CONNECTION = {
  connection = true, ["content-length"] = true, ["transfer-encoding"] = true, expect = true,
  upgrade = true, te = true,
}

local function question(txn)
  local headers = {}
  for name, values in pairs(txn.http:req_get_headers()) do
    if not OF_THE_CONNECTION[name] then
      headers[name] = {}
      for at = 0, #values do headers[name][at + 1] = values[at] end
    end
  end
  -- tidegate trusts loopback, so a client on this machine must not get to add to the header.
  local client = txn.f:src()
  local is_local = client:match("^127%.") or client:match("^::ffff:127%.") or client == "::1"
  local hops = not is_local and headers["x-forwarded-for"] or {}
  hops[#hops + 1] = client
  headers["x-forwarded-for"] = {table.concat(hops, ",")}
  headers["x-forwarded-host"], headers.host = headers.host, nil
  headers["x-forwarded-method"] = {txn.f:method()}
  headers["x-forwarded-uri"] = {txn.f:url()}
  headers["tidegate-longest-hold"] = {tostring(SECONDS - 1)}
  return headers
end

core.register_action("tidegate", {"http-req"}, function(txn, url)
  local answer = core.httpclient():get{url = url, headers = question(txn), timeout = SECONDS * 1000}
  local headers = answer.headers or {}
  if answer.status == 200 then
    txn:set_priv(headers)
    txn:set_var("txn.tidegate", true)
  elseif headers["content-type"] and headers["content-type"][0] == "application/problem+json" then
    local reply = txn:reply{status = answer.status, body = answer.body}
    for name, values in pairs(headers) do
      if not OF_THE_CONNECTION[name] then reply:add_header(name, values[0]) end
    end
    txn:done(reply)
  end
end, 1)

core.register_action("tidegate_headers", {"http-res"}, function(txn)
  for name, values in pairs(txn:get_priv() or {}) do
    if name:match("ratelimit") then txn.http:res_set_header(name, (values[0]:gsub("%%", "%%%%"))) end
  end
end)
