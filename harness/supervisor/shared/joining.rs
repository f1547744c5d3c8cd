//! Finds the machine with a name, or starts it.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use super::terms::Terms;
use super::wire::{self, Admission, Welcome};
use super::{address, host};
use crate::outcome::RunError;
use crate::supervisor::job::Job;

/// How long the name may be taken by something that lets nobody in.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(1);

/// Returns the connection to the machine's host.
pub fn join(job: &'static Job, name: &str) -> Result<(UnixStream, Welcome), RunError> {
    let cannot = || format!("join machine {name}");
    let failed = |error| RunError::cannot(cannot())(error);
    let refused = |why: &str| RunError::cannot(cannot())(why.to_owned());
    let address = address::of(name).map_err(failed)?;
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let listener = match UnixListener::bind_addr(&address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            bound => Some(bound.map_err(failed)?),
        };
        let is_first = listener.is_some();
        // The first member knocks before the host exists, so the host never finds itself alone.
        let stream = match UnixStream::connect_addr(&address) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                // The name's owner is about to listen, or has just gone.
                std::thread::sleep(RETRY);
                continue;
            }
            connected => connected.map_err(failed)?,
        };
        if address::own_peer(&stream).is_none() {
            return Err(refused("another user holds its name. Choose another"));
        }
        listener.map_or(Ok(()), |listener| host::start(job, listener)).map_err(failed)?;
        wire::send(&stream, &Terms::of(job));
        match wire::receive::<Admission>(&stream) {
            Ok(admission) => return admission.map(|welcome| (stream, welcome)),
            Err(_) if is_first => return Err(refused("its supervisor did not start")),
            // That machine is ending.
            Err(_) => std::thread::sleep(RETRY),
        }
    }
    Err(refused("its name is taken by something that does not answer"))
}
