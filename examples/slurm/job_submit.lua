-- Makes every Python in a batch job report to stepwatch. See docs/slurm.md.
-- It only sets variables, at submission. Where the folder is missing, as in a container, Python passes it over.
local INJECTED = "/opt/stepwatch/client/stepwatch/launch/injected"
local NOT_DISABLED = { [""] = true, ["0"] = true, ["false"] = true, no = true, off = true }

local function watch(job)
  local variables = job.environment
  if not job.script or not variables or not NOT_DISABLED[(variables.STEPWATCH_DISABLE or ""):lower()] then
    return
  end
  local path = variables.PYTHONPATH or ""
  if not (path .. ":"):find("/stepwatch/launch/injected:", 1, true) then
    -- An empty entry would mean the working folder.
    variables.PYTHONPATH = path == "" and INJECTED or INJECTED .. ":" .. path
    -- The job did not ask for this, so it hears nothing of a missing daemon or of an old Python.
    variables.STEPWATCH_QUIET = "1"
    variables.STEPWATCH_WARNED = "1"
  end
end

function slurm_job_submit(job)
  pcall(watch, job) -- an error would refuse the job
  return slurm.SUCCESS
end

function slurm_job_modify()
  return slurm.SUCCESS
end
