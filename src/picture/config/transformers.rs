//! The config of one of transformers' image processors, as its default backend applies it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::classes::{Class, Family, UNNAMED};
use super::settings::{Settings, channels, filter, positive, side, size};
use super::timm;
use crate::SideFiles;
use crate::picture::geometry::{Extent, Fill, Geometry, Padding};
use crate::picture::recipe::{UNCHANGED, Values};
use crate::picture::resize::Resampler;
use crate::picture::sizing::{Multiple, Sizing};
use crate::picture::{Filter, Size};
use crate::side_files::CONFIG;

/// Keys that change no pixel, or that count only together with a step of their own.
const HARMLESS: &str = "apply_ocr auto_map crop_size data_format device disable_grouping \
    do_convert_annotations do_convert_rgb do_reduce_labels feature_extractor_type format \
    ignore_index image_mean image_processor_type image_seq_length image_std input_data_format \
    mask_pad_size mask_size num_labels ocr_lang processor_class reduce_labels return_tensors \
    tesseract_config transformers_version";

/// Keys that were renamed, and their present names.
const RENAMED: [(&str, &str); 2] =
    [("do_flip_channels", "do_flip_channel_order"), ("size_divisibility", "size_divisor")];

/// From this side on, ConvNeXt stretches the picture and crops nothing.
const LEAST_STRETCHED_SIDE: u32 = 384;

/// `processor` is what `processor_config.json` holds, or null.
pub fn read(
    config: &Value,
    processor: &Value,
    side_files: &SideFiles,
) -> Result<(Geometry, Values)> {
    let stated = Settings::new(config)?;
    if config["image_processor_type"] == "TimmWrapperImageProcessor" {
        return timm::read(config.get("data_config").context("it has no data_config")?);
    }
    let (family, settings) = match class(config, processor, side_files)? {
        Some(class) => (class.family, with_defaults(stated, class)?),
        None => {
            (Family::Plain, whole_recipe(stated).context("it names no class of image processor")?)
        }
    };
    Ok((geometry(family, &settings)?, values(&settings)?))
}

/// Nothing if no file names a class or a model.
fn class(
    config: &Value,
    processor: &Value,
    side_files: &SideFiles,
) -> Result<Option<&'static Class>> {
    let known = |class: Option<&'static Class>, what: &str, name: &str| {
        class.map(Some).with_context(|| format!("knok-run does not know {what} {name:?}"))
    };
    let named = |name: &str| known(Class::named(name), "the image processor", name);
    let own_code = |config: &Value| {
        let keys = ["AutoImageProcessor", "AutoFeatureExtractor"];
        match keys.iter().find_map(|key| config["auto_map"].get(key)) {
            Some(code) => bail!("its image processor is the model's own Python code, {code}"),
            None => Ok(()),
        }
    };
    own_code(config)?;
    if let Some(name) =
        config["image_processor_type"].as_str().or(config["feature_extractor_type"].as_str())
    {
        return named(name);
    }
    let model = side_files.json(CONFIG)?.unwrap_or_default();
    own_code(&model)?;
    let processor = config["processor_class"].as_str().or(processor["processor_class"].as_str());
    match (model["image_processor_type"].as_str(), model["model_type"].as_str(), processor) {
        (Some(name), ..) => named(name),
        (_, Some(name), _) => known(Class::of_model(name), "the image processor of", name),
        (_, _, Some(name)) => known(Class::of_processor(name), "the image processor of", name),
        _ => Ok(None),
    }
}

/// Fails for a key that asks for a step which the class does not have here.
fn with_defaults(stated: Settings, class: &Class) -> Result<Settings> {
    let (mut settings, mut others) = (class.defaults()?, Vec::new());
    for (key, value) in stated.0 {
        if settings.contains_key(&key) || HARMLESS.split(' ').any(|own| own == key) {
            settings.insert(key, value);
        } else {
            others.push((key, value));
        }
    }
    let is_idle = |key: &str, value: &Value| {
        let is_switch = ["do_", "use_", "keep_"].iter().any(|start| key.starts_with(start));
        match RENAMED.iter().find(|(old, _)| *old == key).and_then(|(_, new)| settings.get(*new)) {
            Some(present) => present == value,
            None => key.starts_with('_') || value.is_null() || is_switch && *value == false,
        }
    };
    if let Some((key, value)) = others.iter().find(|(key, value)| !is_idle(key, value)) {
        bail!("knok-run cannot apply its step {key:?}: {value}");
    }
    Ok(Settings(settings))
}

/// Classes differ in their defaults, and in what a bare number means.
fn whole_recipe(stated: Settings) -> Result<Settings> {
    let states_crop = stated.0.contains_key("do_center_crop");
    let mut settings = with_defaults(stated, &UNNAMED)?;
    if !states_crop && settings.get("crop_size", size)?.is_none() {
        settings.0.remove("do_center_crop");
    }
    let is_bare = settings.0.get("size").is_some_and(Value::is_number);
    ensure!(
        !(is_bare && settings.is_on("do_center_crop")?),
        "its size may be that of a square or of the shorter side"
    );
    geometry(Family::Plain, &settings)?;
    values(&settings)?;
    Ok(settings)
}

fn rescales(settings: &Settings) -> Result<bool> {
    Ok(settings.get("rescale", Value::as_bool)?.unwrap_or(settings.is_on("do_rescale")?))
}

fn values(settings: &Settings) -> Result<Values> {
    let rescales = rescales(settings)?;
    let factor = if rescales { settings.need("rescale_factor", positive)? } else { 1.0 };
    let statistics = match settings.is_on("do_normalize")? {
        true => [settings.need("image_mean", channels)?, settings.need("image_std", channels)?],
        false => UNCHANGED,
    };
    let mut values = Values::new(255.0 * factor, statistics);
    values.bgr = settings.is_on("do_flip_channel_order")?;
    ensure!(!values.bgr || statistics == UNCHANGED, "its mean may be in either order of channels");
    if rescales && settings.is_on("rescale_offset")? {
        values.mean = values.mean.map(|mean| mean + 1.0);
    }
    // EfficientNet divides a second time.
    if settings.is_on("include_top")? {
        let again = settings.need("image_std", channels)?;
        values.deviation = [0, 1, 2].map(|channel| values.deviation[channel] * again[channel]);
    }
    Ok(values)
}

fn geometry(family: Family, settings: &Settings) -> Result<Geometry> {
    let needs_floats = matches!(family, Family::Dinov3 | Family::Owlv2 | Family::RfDetr);
    ensure!(!needs_floats || rescales(settings)?, "do_rescale cannot be false");
    let needed = match family {
        Family::Owlv2 => &["do_pad", "do_resize"][..],
        Family::PoolFormer => &["do_resize_and_center_crop"],
        _ => &[],
    };
    for step in needed {
        ensure!(settings.is_on(step)?, "{step} cannot be false");
    }
    let mut geometry = Geometry {
        resampler: Resampler::Torch,
        floors_margin: true,
        crop_fill: Some(Fill::BLACK),
        ..Geometry::new(Sizing::Keep, Filter::Bilinear)
    };
    if settings.is_on("do_center_crop")? {
        geometry.crop = Some(settings.need("crop_size", size)?);
    }
    if settings.is_on("do_resize")? {
        geometry.filter = settings.need("resample", filter)?;
        add_resize(&mut geometry, family, settings)?;
    }
    add_padding(&mut geometry, family, settings)?;
    Ok(geometry)
}

/// What `size` means to the base class.
fn stated_size(family: Family, settings: &Settings) -> Result<Sizing> {
    let most = settings.get("max_size", side)?;
    let is_square = settings.is_on("default_to_square")? && !settings.0.contains_key("max_size");
    let bounded = |shorter, most| Sizing::Bounded {
        shorter,
        most,
        rescales_upright: family == Family::Yolos,
    };
    settings.need("size", |value| {
        let [shortest, longest, height, width] =
            ["shortest_edge", "longest_edge", "max_height", "max_width"]
                .map(|key| side(&value[key]));
        Some(match (side(value), value.as_object().map(|own| own.len())) {
            (Some(side), _) if !is_square => {
                most.map_or(Sizing::Shorter(side), |most| bounded(side, most))
            }
            (_, Some(1)) => shortest.map(Sizing::Shorter).or(longest.map(Sizing::Longer))?,
            (_, Some(2)) if shortest.is_some() => bounded(shortest?, longest?),
            (_, Some(2)) if height.is_some() => {
                Sizing::Within(Size { width: width?, height: height? })
            }
            // Donut alone lists the width first.
            _ if family == Family::Donut && value.is_array() => Sizing::Stretch(
                size(value).map(|own| Size { width: own.height, height: own.width })?,
            ),
            _ => Sizing::Stretch(size(value)?),
        })
    })
}

fn add_resize(geometry: &mut Geometry, family: Family, settings: &Settings) -> Result<()> {
    use Family::*;
    use Sizing::{Bounded, Longer, Shorter, Stretch, Within};

    let (share, divisor) =
        (settings.get("crop_pct", positive)?, settings.get("size_divisor", side)?);
    let widened = |side: u32| (f64::from(side) / share.unwrap_or(1.0)) as u32;
    let stated = stated_size(family, settings)?;
    geometry.sizing = match (family, stated) {
        (Glpn, _) => Sizing::Keep,
        (ConvNext, Shorter(side @ LEAST_STRETCHED_SIDE..)) => Stretch(Size::square(side)),
        (ConvNext, Shorter(side)) => {
            ensure!(share.is_some(), "it has no crop_pct");
            geometry.crop = Some(Size::square(side));
            Shorter(widened(side))
        }
        (PoolFormer, Shorter(side)) => Shorter(widened(side)),
        (PoolFormer, Stretch(size)) if share.is_some() && size.width == size.height => {
            Shorter(widened(size.width))
        }
        (PoolFormer, Stretch(size)) => {
            Stretch(Size { width: widened(size.width), height: widened(size.height) })
        }
        (Levit, Shorter(side)) => Shorter((256.0 / 224.0 * f64::from(side)) as u32),
        (Donut, Stretch(size)) => Shorter(size.width.min(size.height)),
        (Dpt, Stretch(size)) => Sizing::Nearest {
            size,
            keeps_aspect: settings.is_on("keep_aspect_ratio")?,
            multiple: settings.need("ensure_multiple_of", side)?,
        },
        (Janus, Stretch(size)) if size.width == size.height => {
            Sizing::LongerWithLeast { side: size.width, least: settings.need("min_size", side)? }
        }
        (Vilt, Shorter(side)) => Sizing::Capped(side),
        (Owlv2, Stretch(size)) if size.width == size.height => stated,
        (Levit, Stretch(_))
        | (Sam, Longer(_))
        | (TextNet, Shorter(_))
        | (
            Plain | DepthPro | Dinov3 | Llava,
            Stretch(_) | Shorter(_) | Bounded { .. } | Within(_),
        )
        | (Detr | MaskFormer | RfDetr | RtDetr | Yolos, Stretch(_) | Bounded { .. } | Within(_)) => {
            stated
        }
        _ => bail!("its class cannot resize to {}", settings.0["size"]),
    };
    geometry.multiple = match (family, stated) {
        (Yolos, Bounded { .. }) => Some(Multiple::Down(16)),
        (Glpn | Vilt, _) => divisor.map(Multiple::Down),
        (MaskFormer | TextNet, _) => divisor.map(Multiple::Up),
        _ => None,
    };
    // These resize floats, in which the other filters' overshoot is not clipped.
    geometry.resampler = match family {
        DepthPro | RfDetr => Resampler::Points,
        Owlv2 => Resampler::BlurredPoints,
        Dinov3 => Resampler::Unrounded,
        _ => return Ok(()),
    };
    ensure!(geometry.filter == Filter::Bilinear, "resample cannot be {}", settings.0["resample"]);
    Ok(())
}

fn add_padding(geometry: &mut Geometry, family: Family, settings: &Settings) -> Result<()> {
    let padding = |extent, is_centred, fill| Some(Padding { extent, is_centred, fill });
    let mean = || {
        let mean = settings.need("image_mean", channels)?;
        anyhow::Ok(Fill::Colour(mean.map(|own| (own * 255.0) as u8)))
    };
    let page = || match stated_size(family, settings)? {
        Sizing::Stretch(size) => Ok(size),
        _ => bail!("size cannot be {}", settings.0["size"]),
    };
    if settings.is_on("do_thumbnail")? {
        geometry.thumbnail = Some(page()?);
    }
    let pads = settings.is_on("do_pad")?;
    let older = settings.get("pad_and_return_pixel_mask", Value::as_bool)?;
    ensure!(
        older.is_none_or(|older| older == pads) || settings.get("pad_size", size)?.is_none(),
        "do_pad and pad_and_return_pixel_mask disagree"
    );
    if !pads && family != Family::MaskFormer {
        return Ok(());
    }
    match family {
        Family::Owlv2 => geometry.first_padding = padding(Extent::Square, false, Fill::BLACK),
        Family::Llava => geometry.first_padding = padding(Extent::Square, true, mean()?),
        Family::Janus => geometry.last_padding = padding(Extent::Square, true, mean()?),
        Family::Donut => geometry.last_padding = padding(Extent::Size(page()?), true, Fill::BLACK),
        Family::Dpt => {
            let multiple = Multiple::Up(settings.need("size_divisor", side)?);
            geometry.last_padding = padding(Extent::Multiple(multiple), true, Fill::Blank);
        }
        Family::Swin2Sr => {
            let step =
                settings.get("pad_size", side)?.unwrap_or(settings.need("size_divisor", side)?);
            geometry.last_padding =
                padding(Extent::Multiple(Multiple::Above(step)), false, Fill::Mirror);
        }
        // Without a size it pads to the largest picture of the batch, which is this one.
        _ => {
            let extent = settings.get("pad_size", size)?.map(Extent::Size);
            geometry.last_padding = extent.and_then(|extent| padding(extent, false, Fill::Blank));
        }
    }
    Ok(())
}
