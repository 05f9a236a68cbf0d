//! Runs contenders in turn, and prints their medians and the ratios between them.

use statrs::statistics::{Data, OrderStatistics};

pub type Contender<'a, const N: usize> = (&'a str, &'a dyn Fn() -> [f64; N]);

/// Returns the median of each measure, for each contender.
pub fn contest<const N: usize>(
    title: &str,
    measures: [&str; N],
    contenders: &[Contender<'_, N>],
) -> Vec<[f64; N]> {
    let all = runs_of(title, measures, contenders);
    all.iter().map(|runs| quantiles(runs, 0.5)).collect()
}

/// Returns every run of each contender, and prints a table of their medians and ranges.
pub fn runs_of<const N: usize>(
    title: &str,
    measures: [&str; N],
    contenders: &[Contender<'_, N>],
) -> Vec<Vec<[f64; N]>> {
    let count: usize = std::env::var("WALSOAK_BENCH_RUNS")
        .map_or(5, |runs| runs.parse().expect("a number of runs"));
    let mut all = vec![Vec::new(); contenders.len()];
    for number in 1..=count {
        for ((name, measure), runs) in contenders.iter().zip(&mut all) {
            let run = measure();
            eprintln!(
                "{title}, run {number} of {count}, {name}: {}",
                run.map(show).join(", ")
            );
            runs.push(run);
        }
    }
    println!(
        "\n| {title} | {} |\n|---{}|",
        measures.join(" | "),
        "|---".repeat(N)
    );
    for ((name, _), runs) in contenders.iter().zip(&all) {
        let [medians, lows, highs] = [0.5, 0.0, 1.0].map(|rank| quantiles(runs, rank).map(show));
        print!("| {name} |");
        for measure in 0..N {
            print!(
                " {} ({}–{}) |",
                medians[measure], lows[measure], highs[measure]
            );
        }
        println!();
    }
    println!();
    all
}

/// Returns a quantile of each measure over `runs`.
pub fn quantiles<const N: usize>(runs: &[[f64; N]], rank: f64) -> [f64; N] {
    std::array::from_fn(|measure| {
        Data::new(Vec::from_iter(runs.iter().map(|run| run[measure]))).quantile(rank)
    })
}

pub fn at_least(what: &str, value: f64, target: f64) {
    judge(what, value, "at least", target, value >= target);
}

pub fn at_most(what: &str, value: f64, target: f64) {
    judge(what, value, "at most", target, value <= target);
}

fn judge(what: &str, value: f64, bound: &str, target: f64, is_met: bool) {
    println!(
        "- {what}: {}; target {bound} {}: {}",
        show(value),
        show(target),
        if is_met { "met" } else { "MISSED" }
    );
}

/// Three digits, or all that come before the point.
fn show(value: f64) -> String {
    format!(
        "{value:.*}",
        (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) as usize
    )
}
