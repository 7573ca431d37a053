//! The flags that limit scopes.

use std::collections::BTreeSet;

use clap::Args;
use tidewheel::Text;
use tidewheel::leaderboard::{Scope, ScopeKind, ScopeLimits};

#[derive(Args)]
#[command(next_help_heading = "Scopes")]
pub struct ScopeFlags {
    /// How many regions may have boards [default: 1000 in `serve`, 100000 in `replay`]
    #[arg(long, env = "TIDEWHEEL_MAX_REGIONS", value_name = "N")]
    max_regions: Option<usize>,

    /// How many categories may have boards [default: 1000 in `serve`, 100000 in `replay`]
    #[arg(long, env = "TIDEWHEEL_MAX_CATEGORIES", value_name = "N")]
    max_categories: Option<usize>,

    /// How many pairs of a region and a category may [default: 10000 in `serve`, 100000 in `replay`]
    #[arg(long, env = "TIDEWHEEL_MAX_PAIRS", value_name = "N")]
    max_pairs: Option<usize>,

    /// Only these regions have boards, such as US,JP; repeatable
    #[arg(long, env = "TIDEWHEEL_ALLOWED_REGIONS", value_name = "LIST", value_delimiter = ',')]
    allowed_regions: Vec<String>,

    /// Only these categories have boards; repeatable
    #[arg(long, env = "TIDEWHEEL_ALLOWED_CATEGORIES", value_name = "LIST", value_delimiter = ',')]
    allowed_categories: Vec<String>,
}

fn normalize_list(labels: &[String], normalize: fn(&str) -> Text) -> Option<BTreeSet<Text>> {
    let labels = labels.iter().map(|label| normalize(label)).filter(|label| !label.is_empty());
    Some(BTreeSet::from_iter(labels)).filter(|labels| !labels.is_empty())
}

impl ScopeFlags {
    pub fn get_limits(&self, defaults: &ScopeLimits) -> ScopeLimits {
        let given = [self.max_regions, self.max_categories, self.max_pairs];
        ScopeLimits {
            max_counts: std::array::from_fn(|index| given[index].unwrap_or(defaults.max_counts[index])),
            allowed_regions: normalize_list(&self.allowed_regions, |label| Scope::new(label, "").region),
            allowed_categories: normalize_list(&self.allowed_categories, |label| {
                Scope::new("", label).category
            }),
        }
    }

    /// The lists, as a suffix of the setting `--by`.
    pub fn describe_lists(&self) -> String {
        let ScopeLimits { allowed_regions, allowed_categories, .. } = self.get_limits(&ScopeLimits::REPLAY);
        let describe = |(kind, labels): (ScopeKind, Option<BTreeSet<Text>>)| {
            Some(format!(
                " with --allowed-{kind} {}",
                Vec::from_iter(labels?.iter().map(Text::to_string)).join(",")
            ))
        };
        ScopeKind::ALL.into_iter().zip([allowed_regions, allowed_categories]).filter_map(describe).collect()
    }
}
