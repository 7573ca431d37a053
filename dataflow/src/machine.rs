//! What the operating system says of this machine and this process.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

fn this_process<R>(system: &mut System, ask: impl FnOnce(&Process) -> R) -> Option<R> {
    let id = sysinfo::get_current_pid().ok()?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
    system.process(id).map(ask)
}

/// The memory of the machine, or what this process's cgroup allows if that is less.
pub(crate) fn allowed_memory() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let limit = this_process(&mut system, Process::cgroup_limits).flatten().map(|limits| limits.total_memory);
    limit.into_iter().chain([system.total_memory()]).filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX)
}

/// How much memory this process holds, where that can be told.
pub(crate) fn resident_memory() -> Option<u64> {
    this_process(&mut System::new().ok()?, Process::memory)
}

pub(crate) fn kill_this_process() -> ! {
    System::new().map(|mut system| this_process(&mut system, Process::kill)).ok();
    std::process::abort()
}
