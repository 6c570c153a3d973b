//! Children that lead process groups of their own, none of which outlives this process.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// No handler sees SIGKILL, but any end of this process closes the guard's input. It then kills the groups on its last
/// line. Linux's own signal for a parent's death would not reach a command's workers.
const GUARD: &str = r#"while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups"#;

struct Groups {
    leaders: BTreeSet<i32>,
    /// None on a system without a shell.
    guard: Option<ChildStdin>,
}

static GROUPS: LazyLock<Mutex<Groups>> = LazyLock::new(|| {
    let mut shell = Command::new("/bin/sh");
    // In a group of its own, it survives whatever is sent to ours.
    shell.args(["-c", GUARD]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Mutex::new(Groups { leaders: BTreeSet::new(), guard: shell.spawn().ok().and_then(|guard| guard.stdin) })
});

fn groups() -> MutexGuard<'static, Groups> {
    GROUPS.lock().expect("listing does not panic")
}

fn change_leaders(change: impl FnOnce(&mut BTreeSet<i32>) -> bool) {
    let Groups { leaders, guard } = &mut *groups();
    change(leaders);
    let line: String = leaders.iter().map(|leader| format!("-{leader} ")).chain(["\n".into()]).collect();
    // A guard that someone has killed is no reason to stop training.
    let _ = guard.as_mut().map(|guard| guard.write_all(line.as_bytes()));
}

fn send(leader: i32, signal: Signal) {
    // The only failure is that the group is gone already.
    let _ = Pid::from_raw(leader).map(|leader| kill_process_group(leader, signal));
}

pub(super) fn kill_all() {
    groups().leaders.iter().for_each(|&leader| send(leader, Signal::KILL));
}

/// The terminal's signals do not reach it. It is killed when this is dropped.
pub struct ProcessGroup(i32);

impl ProcessGroup {
    pub fn of(leader: &Child) -> Self {
        let leader = Pid::from_child(leader).as_raw_nonzero().get();
        change_leaders(|leaders| leaders.insert(leader));
        Self(leader)
    }

    pub fn send(&self, signal: Signal) {
        send(self.0, signal);
    }

    pub fn has_members(&self) -> bool {
        Pid::from_raw(self.0).is_some_and(|leader| test_kill_process_group(leader).is_ok())
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        send(self.0, Signal::KILL);
        change_leaders(|leaders| leaders.remove(&self.0));
    }
}
