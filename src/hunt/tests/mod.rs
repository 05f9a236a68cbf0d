mod judging;
mod planning;
mod real_servers;
mod shrinking;

use super::case::{Case, CaseSettings, Consumers, Control, InsertMethod, Mode, Step, Table, Write};
use crate::replication::Streaming;

const STREAMING: Mode = Mode {
    streaming: Streaming::On,
    two_phase: false,
    binary: false,
};

fn case(consumers: Consumers, steps: &[Step]) -> Case {
    Case {
        settings: CaseSettings {
            work_mem_kb: Some(64),
            ..CaseSettings::default()
        },
        consumers,
        steps: steps.to_vec(),
    }
}

fn reader() -> Consumers {
    Consumers::Readers(vec![STREAMING])
}

fn control(control: Control) -> Step {
    Step::Control(0, control)
}

fn write(session: usize, write: Write) -> Step {
    Step::Write(session, Table::Plain, write)
}

fn insert(rows: u32, bytes: u32) -> Step {
    let method = InsertMethod::Select;
    write(
        0,
        Write::Insert {
            rows,
            bytes,
            method,
        },
    )
}
