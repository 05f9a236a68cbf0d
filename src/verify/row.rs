//! A row's stamp and id decide all its other values, so each row is checked against itself. A row
//! that passes is called sound.

use super::change::{BeforeImage, Cell};
use crate::workload::{LoadTable, Payload, Workload};

/// What a row says about itself, and whether its values agree with that.
pub struct CheckedRow<'a> {
    pub id: i64,
    pub stamp: &'a [u8],

    pub is_sound: bool,
}

/// Checks a whole row. Returns `None` if it has no id or no stamp.
#[inline]
pub fn check_row<'a>(
    workload: &Workload,
    table: LoadTable,
    mut cells: impl Iterator<Item = Cell<'a>>,
    is_update: bool,
) -> Option<CheckedRow<'a>> {
    let id = read_id(cells.next()?)?;
    let stamp = cells.next()?.bytes()?;
    let stamp_hash = workload.stamp_hash(stamp);
    let is_sound = payloads_are_sound(workload, stamp_hash, id, &mut cells)
        && toast_is_sound(workload, table, id, is_update, &mut cells)
        && ending_is_sound(workload, &mut cells);
    Some(CheckedRow {
        id,
        stamp,
        is_sound,
    })
}

/// Returns the id of an old row, or `None` if the row is not sound.
pub fn check_before_image<'a>(
    workload: &Workload,
    table: LoadTable,
    image: BeforeImage<impl Iterator<Item = Cell<'a>> + Clone>,
) -> Option<i64> {
    match image {
        BeforeImage::Key(cells) => read_lone_id(cells),
        BeforeImage::Full(cells) => {
            // A hot row has nothing but its id until its first update.
            if table == LoadTable::Hot
                && let Some(id) = read_lone_id(cells.clone())
            {
                return Some(id);
            }
            let row = check_row(workload, table, cells, false)?;
            if row.is_sound { Some(row.id) } else { None }
        }
    }
}

fn read_id(cell: Cell<'_>) -> Option<i64> {
    match cell {
        Cell::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        Cell::Binary(bytes) => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
        Cell::Null | Cell::Unchanged => None,
    }
}

/// Returns the id of a row whose other columns are all null.
fn read_lone_id<'a>(mut cells: impl Iterator<Item = Cell<'a>>) -> Option<i64> {
    let id = read_id(cells.next()?)?;
    for cell in cells {
        if cell != Cell::Null {
            return None;
        }
    }
    Some(id)
}

/// Checks the columns `c1` onwards.
#[inline]
fn payloads_are_sound<'a>(
    workload: &Workload,
    stamp_hash: u64,
    id: i64,
    cells: &mut impl Iterator<Item = Cell<'a>>,
) -> bool {
    for payload in workload.payloads(stamp_hash, id) {
        if !holds(cells.next(), payload) {
            return false;
        }
    }
    true
}

/// Checks the column `big`, if the table has it.
#[inline]
fn toast_is_sound<'a>(
    workload: &Workload,
    table: LoadTable,
    id: i64,
    is_update: bool,
    cells: &mut impl Iterator<Item = Cell<'a>>,
) -> bool {
    if workload.shape.toast_bytes.is_none() {
        return true;
    }
    let cell = cells.next();
    let Some(payload) = workload.toast(table, id) else {
        return cell == Some(Cell::Null);
    };
    if cell == Some(Cell::Unchanged) {
        return is_update;
    }
    holds(cell, payload)
}

/// Checks the column `note`, if it is published, and that no other column follows.
#[inline]
fn ending_is_sound<'a>(workload: &Workload, cells: &mut impl Iterator<Item = Cell<'a>>) -> bool {
    if workload.publishes_note() && cells.next() != Some(Cell::Null) {
        return false;
    }
    cells.next().is_none()
}

#[inline]
fn holds(cell: Option<Cell<'_>>, payload: Payload) -> bool {
    match cell {
        Some(Cell::Text(bytes) | Cell::Binary(bytes)) => payload.matches(bytes),
        Some(Cell::Null | Cell::Unchanged) | None => false,
    }
}
