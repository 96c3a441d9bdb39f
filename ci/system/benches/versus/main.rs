//! Hardtack beside Linux KVM in the same emulator. `ci/bench` runs this, and docs/performance.md
//! has the method.

mod container;
mod exits;
mod firmware;
mod footprint;
mod io;
mod kvm;
mod linux;
mod table;

use std::{env, process, thread};

use table::Row;

type Part = fn() -> Vec<Row>;

const PARTS: [(&str, Part); 13] = [
    ("qemu", exits::on_qemu),
    ("vt-x", exits::on_vt_x),
    ("next-rip", exits::with_next_rip),
    ("computing", exits::of_a_computing_guest),
    ("boot", footprint::boot),
    ("firmware", firmware::to_the_loader),
    ("memory", footprint::memory),
    ("container", container::first_answer),
    ("code", footprint::code),
    ("link", io::link),
    ("uplink", io::uplink),
    ("disk", io::disk),
    ("scale", footprint::scale),
];

fn main() {
    let wanted = Vec::from_iter(env::args().skip(1).filter(|word| word != "--bench"));
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part `{unknown}`: name some of {}", names.join(", "));
        process::exit(2);
    }
    println!("{}", table::HEAD);
    for (name, part) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            // The harness names a folder after the thread.
            let thread = thread::Builder::new().name(format!("bench-{name}")).spawn(part).unwrap();
            let Ok(rows) = thread.join() else { process::exit(1) };
            rows.iter().for_each(|row| println!("{row}"));
        }
    }
}
