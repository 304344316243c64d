//! Whether the process uses more memory than it should.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Gauge;

pub(crate) struct MemoryGauge {
    /// `None` where the operating system does not tell. There is then no memory alarm.
    system: Option<System>,
    pub watermark: u64,
}

impl MemoryGauge {
    /// By default the watermark is 60% of the machine's memory, or of the container's limit.
    pub fn new(watermark: Option<u64>) -> Self {
        let mut system = System::new().ok();
        let limit = system.as_mut().map_or(u64::MAX, |system| {
            system.refresh_memory();
            let container = this_process(system).and_then(Process::cgroup_limits);
            container.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
        });
        Self { system, watermark: watermark.unwrap_or(limit / 5 * 3) }
    }

    pub fn measure(&mut self) -> Gauge {
        let level = self.system.as_mut().and_then(this_process).map_or(0, Process::memory);
        Gauge { level, watermark: self.watermark, has_alarm: level > self.watermark }
    }
}

fn this_process(system: &mut System) -> Option<&Process> {
    let pid = sysinfo::get_current_pid().ok()?;
    let what = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, what);
    system.process(pid)
}
