//! The tables in /proc/sysvipc, which must agree with what `shmctl` and `semctl` say.
//!
//! The formats are those of `sysvipc_shm_proc_show` and `sysvipc_sem_proc_show` in the kernel.

use shmfault_engine::call::{Args, Call, Object};
use shmfault_engine::op::Op;

use super::{Answer, KernelFile};
use crate::os::system_v;

/// Edits a status as if the call had given it.
type Show<'a> = &'a mut dyn FnMut(Call, &mut Answer);

pub fn edit(file: &mut KernelFile, show: Show) {
    let row = match &file.path[..] {
        b"/proc/sysvipc/shm" => segment_row,
        b"/proc/sysvipc/sem" => semaphores_row,
        _ => return,
    };
    file.edit(|real| {
        let real = String::from_utf8_lossy(real);
        let mut rows = real.split_inclusive('\n');
        let mut text = rows.next().unwrap_or_default().to_owned();
        for fields in rows.map(|row| row.split_whitespace().collect::<Vec<_>>()) {
            // An object that has just gone is left out.
            let id = fields.get(1).and_then(|id| id.parse().ok());
            text.extend(id.and_then(|id| row(id, &fields, show)));
        }
        text.into_bytes()
    });
}

fn segment_row(id: i32, real: &[&str], show: Show) -> Option<String> {
    let mut s = system_v::segment(id)?;
    let args = Args { cmd: libc::IPC_STAT, size: s.shm_segsz as u64, ..Args::default() };
    let object = Object::Segment { key: s.shm_perm.__key, id };
    show(Call { op: Op::Shmctl, object, args: &args }, &mut Answer::Segment(&mut s));
    let libc::ipc_perm { __key: key, mode, uid, gid, cuid, cgid, .. } = s.shm_perm;
    let libc::shmid_ds {
        shm_segsz: size, shm_cpid: cpid, shm_lpid: lpid, shm_nattch: count, ..
    } = s;
    let libc::shmid_ds { shm_atime: attached, shm_dtime: detached, shm_ctime: changed, .. } = s;
    let [resident, swapped] = [real.get(14)?, real.get(15)?];
    Some(format!(
        "{key:10} {id:10}  {mode:4o} {size:21} {cpid:5} {lpid:5}  {count:5} {uid:5} {gid:5} {cuid:5} \
         {cgid:5} {attached:10} {detached:10} {changed:10} {resident:>21} {swapped:>21}\n"
    ))
}

fn semaphores_row(id: i32, _: &[&str], show: Show) -> Option<String> {
    let mut s = system_v::semaphores(id)?;
    let args = Args { cmd: libc::IPC_STAT, ..Args::default() };
    let object = Object::Semaphores { key: s.sem_perm.__key, id };
    show(Call { op: Op::Semctl, object, args: &args }, &mut Answer::Semaphores(&mut s));
    let libc::ipc_perm { __key: key, mode, uid, gid, cuid, cgid, .. } = s.sem_perm;
    let libc::semid_ds { sem_nsems: count, sem_otime: used, sem_ctime: changed, .. } = s;
    Some(format!(
        "{key:10} {id:10}  {mode:4o} {count:10} {uid:5} {gid:5} {cuid:5} {cgid:5} {used:10} {changed:10}\n"
    ))
}
