-- ArgoCD's health check for caph's kinds. ArgoCD gives scripts no string library.

-- Reasons for Ready=False that pass with no help, besides all that begin with "WaitingFor".
local passing = {
  "Booting", "BootingRescue", "CheckingDisks", "Claimed", "CloudInit", "Deleting", "Downloading",
  "HetznerUnreachable", "Installing", "InstallingImage", "KubernetesAPIError", "LeavingLoadBalancer",
  "LeavingRescue", "OutOfStock", "PreProvisioning", "Preparing", "RateLimitExceeded", "Rebooting", "Releasing",
  "Resetting", "ResourceBusy", "RobotMaintenance", "RobotRateLimitExceeded", "ServerStarting", "ShuttingDown",
  "Inspecting", "Tidying",
  -- A later part of the same sync may bring these.
  "NoFreeHost", "SecretNotFound",
}

local function passes(reason)
  for _, known in ipairs(passing) do
    if reason == known then
      return true
    end
  end
  return reason >= "WaitingFor" and reason < "WaitingFos"
end

local conditions = {}
for _, condition in ipairs((obj.status or {}).conditions or {}) do
  conditions[condition.type] = condition
end
local ready, paused, gate = conditions.Ready, conditions.Paused, conditions.FirstNodesReady

if paused and paused.status == "True" then
  return { status = "Suspended", message = paused.message }
end
if not ready or (ready.observedGeneration or obj.metadata.generation) < obj.metadata.generation then
  return { status = "Progressing", message = "caph has not looked at this version yet." }
end

local status = "Degraded"
if ready.status == "True" then
  status = "Healthy"
elseif gate and gate.status == "False" and gate.reason == ready.reason then
  -- The CNI that the cluster waits for may come in a later sync wave.
  status = "Healthy"
elseif ready.reason == "Maintenance" then
  -- That is what the manifest asks for, and any other answer would hold up later waves.
  status = "Healthy"
elseif passes(ready.reason or "") then
  status = "Progressing"
end
return { status = status, message = ready.message }
