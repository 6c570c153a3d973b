//! One Python worker, and the messages to and from it. `worker.py` is the other end.

use std::io::{BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};

use crate::env::Crash;
use crate::system::group::ProcessGroup;
use crate::system::process::Variables;
use crate::system::python::{apply_variables, get_variable};
use crate::system::secrets;

const SCRIPT: &str = include_str!("worker.py");
/// How long the environments get to close.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Request {
    Open,
    Reset,
    Step,
}

pub struct Process {
    /// None in tests, which write the replies themselves.
    child: Option<(Child, ProcessGroup)>,
    socket: BufReader<UnixStream>,
    message: Vec<u8>,
}

impl Process {
    pub fn spawn(variables: &Variables) -> Result<Self> {
        let python =
            get_variable(variables, "LOCKSTEP_PYTHON").filter(|name| !name.is_empty()).unwrap_or("python3".into());
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&python);
        apply_variables(&mut command, variables);
        if let Some((_, Some(directory))) = variables.iter().find(|(name, _)| name == "PWD") {
            command.current_dir(directory);
        }
        let child = command
            .args(["-u", "-c", SCRIPT])
            .stdin(OwnedFd::from(theirs))
            // Standard output is for results.
            .stdout(std::io::stderr())
            .process_group(0)
            .spawn()
            .with_context(|| {
                format!("cannot start {}; set LOCKSTEP_PYTHON to a Python that has Gymnasium", python.display())
            })?;
        let group = ProcessGroup::of(&child);
        Ok(Self { child: Some((child, group)), socket: BufReader::new(ours), message: Vec::new() })
    }

    /// Gives these replies, whatever it is asked.
    #[cfg(test)]
    pub fn replying(replies: &[u8]) -> Result<Self> {
        Ok(Self { child: None, socket: BufReader::new(tests::socket_holding(replies)?), message: Vec::new() })
    }

    pub fn send(&mut self, request: Request, parts: &[&[u8]]) -> Result<()> {
        let length: u32 = parts.iter().map(|part| part.len()).sum::<usize>().try_into()?;
        self.message.clear();
        self.message.push(request as u8);
        self.message.extend(length.to_le_bytes());
        parts.iter().for_each(|part| self.message.extend_from_slice(part));
        self.socket.get_mut().write_all(&self.message).map_err(|_| self.death())
    }

    pub fn receive(&mut self) -> Result<&[u8]> {
        if self.socket.buffer().is_empty() {
            // A blocked read is also woken when the worker takes our request, which doubles the context switches.
            // Should a signal end the wait, the read goes on with it.
            let _ = poll(&mut [PollFd::new(self.socket.get_ref(), PollFlags::IN)], None);
        }
        let status = read_message(&mut self.socket, &mut self.message).map_err(|_| self.death())?;
        let text = || secrets::redact_text(&String::from_utf8_lossy(&self.message));
        match status {
            0 => Ok(&self.message),
            1 => bail!(Crash(format!("the environment raised {}", text()))),
            _ => bail!("{}", text()),
        }
    }

    fn death(&mut self) -> anyhow::Error {
        // It has closed its socket, so it is on its way out, and is given the time to say why.
        let mut patience = std::iter::repeat_n(GRACE / 200, 200).map(std::thread::sleep);
        let exit = self.child.as_mut().and_then(|(child, _)| patience.find_map(|()| child.try_wait().ok().flatten()));
        anyhow!(Crash(format!(
            "the environment's worker ended{}",
            exit.map(|exit| format!(" with {exit}")).unwrap_or_default()
        )))
    }
}

/// Returns the message's kind. Memory is taken as bytes arrive, not as the header promises.
fn read_message(from: &mut impl Read, message: &mut Vec<u8>) -> Result<u8> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let length = u64::from(u32::from_le_bytes(length));
    message.clear();
    ensure!(from.take(length).read_to_end(message)? as u64 == length, "the message is cut short");
    Ok(kind)
}

impl Drop for Process {
    fn drop(&mut self) {
        let socket = self.socket.get_ref();
        if socket.shutdown(Shutdown::Write).and(socket.set_read_timeout(Some(GRACE))).is_ok() {
            let _ = std::io::copy(&mut self.socket, &mut std::io::sink());
        }
        if let Some((mut child, group)) = self.child.take() {
            drop(group);
            let _ = child.wait();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn socket_holding(bytes: &[u8]) -> Result<UnixStream> {
        // The other end stays open until the next call, so that requests can be sent.
        thread_local!(static OTHER_END: std::cell::Cell<Option<UnixStream>> = const { std::cell::Cell::new(None) });
        let (ours, mut theirs) = UnixStream::pair()?;
        theirs.write_all(bytes).and(theirs.shutdown(Shutdown::Write))?;
        OTHER_END.set(Some(theirs));
        Ok(ours)
    }

    #[test]
    fn a_message_is_read_whole_or_not_at_all_whatever_its_header_promises() {
        let (whole, mut message) = ([1, 3, 0, 0, 0, b'a', b'b', b'c'], Vec::new());
        assert!((0..whole.len()).all(|cut| read_message(&mut &whole[..cut], &mut message).is_err()));
        assert_eq!((read_message(&mut &whole[..], &mut message).unwrap(), &message[..]), (1, &b"abc"[..]));
        assert!(
            read_message(&mut &[0, 255, 255, 255, 255, 7][..], &mut message).is_err() && message.capacity() < 1 << 16
        );
    }
}
