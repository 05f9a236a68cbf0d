//! The dashboard's file is well formed, and names only metrics that the manual has.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ALERTS, DASHBOARD, list, panels, panels_and_rows, queries, text};

#[test]
fn panels_fill_the_grid_without_overlap() {
    assert_grid_is_filled(panels_and_rows());
}

pub fn assert_grid_is_filled(panels: &[Value]) {
    let (mut ids, mut cells) = (BTreeSet::new(), BTreeSet::new());
    for panel in panels {
        let [x, y, width, height] =
            ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        assert!(
            ids.insert(panel["id"].as_u64().unwrap()) && x + width <= 24,
            "{}",
            panel["title"]
        );
        let mut own =
            (y..y + height).flat_map(|row| (x..x + width).map(move |column| 24 * row + column));
        assert!(
            own.all(|cell| cells.insert(cell)),
            "{} overlaps",
            panel["title"]
        );
    }
    assert!(
        cells.len() % 24 == 0 && cells.iter().copied().eq(0..cells.len() as u64),
        "there is a hole"
    );
}

#[test]
fn every_panel_has_a_unit_a_description_and_the_chosen_data_source() {
    let units = [
        "none",
        "short",
        "s",
        "bytes",
        "binBps",
        "rowsps",
        "percentunit",
        "suffix: tx/s",
        "suffix: cores",
    ];
    for panel in panels() {
        let (title, targets) = (&panel["title"], list(&panel["targets"]));
        assert!(
            ["stat", "timeseries", "heatmap", "state-timeline"].contains(&text(&panel["type"])),
            "{title}"
        );
        assert!(
            units.contains(&text(&panel["fieldConfig"]["defaults"]["unit"])),
            "{title}"
        );
        assert!(text(&panel["description"]).ends_with('.'), "{title}");
        let ids: BTreeSet<&str> = targets
            .iter()
            .map(|target| text(&target["refId"]))
            .collect();
        assert!(!ids.is_empty() && ids.len() == targets.len(), "{title}");
        // Over a range, a stat would go on showing the last value of a series that has ended.
        assert!(
            targets
                .iter()
                .all(|target| (target["instant"] == true) == (panel["type"] == "stat")),
            "{title}"
        );
    }
    let (chooser, variables) = list(&DASHBOARD["templating"]["list"])
        .split_first()
        .unwrap();
    assert_eq!(
        [&chooser["name"], &chooser["type"], &chooser["query"]],
        ["datasource", "datasource", "prometheus"]
    );
    for user in panels()
        .chain(variables)
        .chain(list(&DASHBOARD["annotations"]["list"]))
    {
        assert_eq!(
            user["datasource"],
            json!({ "type": "prometheus", "uid": "${datasource}" }),
            "{user}"
        );
    }
}

#[test]
fn queries_name_documented_metrics_of_the_chosen_instance() {
    let manual = include_str!("../../../docs/metrics.md");
    for (name, query) in queries().into_iter().chain([("alerts".into(), ALERTS)]) {
        let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
        for metric in
            words.filter(|word| word.starts_with("walsoak_") || word.starts_with("process_"))
        {
            assert!(
                manual.contains(&format!("`{}`", metric.trim_end_matches("_bucket"))),
                "{name}: {metric}"
            );
            let chosen = query
                .matches(&format!(r#"{metric}{{instance="$instance""#))
                .count();
            assert!(
                name == "alerts" || chosen == query.matches(metric).count(),
                "{name}: {metric}"
            );
        }
    }
}
