//! `anygemm devices`: lists each device, why it is or is not the default, and the instruction for each kind of data.

use anygemm::Device;
use anygemm::diagnostics::Candidate;

use crate::args::Devices;
use crate::error::Result;
use crate::output::{self, Cell, Format, Table};

pub fn run(args: &Devices) -> Result<()> {
    let candidates = anygemm::diagnostics::survey();
    let columns = ["device", "status", "name", "target", "units", "memory_mib", "passed_over"];
    if args.format != Format::Table {
        let rows = candidates.iter().map(|one| [&row(one)[..], &[Cell::Map(routes(one))]].concat());
        return Table::print(args.format, &[&columns[..], &["routes"]].concat(), &rows.collect::<Vec<_>>());
    }
    Table::print(args.format, &columns, &candidates.iter().map(row).collect::<Vec<_>>())?;
    output::print("\n")?;
    Table::print(
        args.format,
        &["device", "instruction", "data"],
        &candidates.iter().flat_map(by_instruction).collect::<Vec<_>>(),
    )
}

/// Each kind of data, and the instruction that multiplies it unless it is refused.
fn routes(candidate: &Candidate) -> Vec<(String, Option<String>)> {
    candidate.device.iter().flat_map(Device::routes).map(|route| (route.data, route.instruction)).collect()
}

fn by_instruction(candidate: &Candidate) -> Vec<[Cell; 3]> {
    let mut groups: Vec<(Option<String>, Vec<String>)> = Vec::new();
    for (data, instruction) in routes(candidate) {
        match groups.iter_mut().find(|(known, _)| *known == instruction) {
            Some((_, kinds)) => kinds.push(data),
            None => groups.push((instruction, vec![data])),
        }
    }
    let cells = |(instruction, kinds): (Option<String>, Vec<String>)| {
        [candidate.id.to_string(), instruction.unwrap_or(Cell::REFUSED.into()), kinds.join(", ")].map(Cell::Text)
    };
    groups.into_iter().map(cells).collect()
}

fn row(candidate: &Candidate) -> [Cell; 7] {
    let device = candidate.device.as_ref().ok();
    let status = match (device, &candidate.passed_over) {
        (None, _) => "unavailable",
        (_, None) => "default",
        _ => "available",
    };
    [
        Cell::text(candidate.id),
        Cell::text(status),
        device.map_or(Cell::Empty, |device| Cell::text(device.name())),
        device.and_then(Device::target).map_or(Cell::Empty, Cell::text),
        device.map_or(Cell::Empty, |device| Cell::count(device.units())),
        device.and_then(Device::memory).map_or(Cell::Empty, |bytes| Cell::Count(bytes >> 20)),
        candidate.passed_over.as_ref().map_or(Cell::Empty, Cell::text),
    ]
}
