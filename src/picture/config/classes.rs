//! The image processors of transformers 5 that knok-run reproduces.
//!
//! `tools/preprocessing/processors.py` checks each of them against transformers.

use serde_json::{Map, Value};

use crate::picture::recipe::{CLIP, HALVES, IMAGENET, Statistics};

/// The classes that share their code for sizes and padding.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Plain,
    ConvNext,
    DepthPro,
    Detr,
    Dinov3,
    Donut,
    Dpt,
    Glpn,
    Janus,
    Levit,
    Llava,
    MaskFormer,
    Owlv2,
    PoolFormer,
    RfDetr,
    RtDetr,
    Sam,
    Swin2Sr,
    TextNet,
    Vilt,
    Yolos,
}

pub struct Class {
    /// Without `ImageProcessor`. Names and types are separated by spaces.
    names: &'static str,
    /// The values of `model_type` that stand for it, in a config that names no class.
    model_types: &'static str,
    pub family: Family,
    /// Nothing for a class that never normalises.
    statistics: Option<Statistics>,
    /// The members of JSON objects, of which later ones win. The class has no step but these.
    defaults: &'static [&'static str],
}

const COMMON: &str = r#""do_resize": true, "do_rescale": true, "rescale_factor": 0.00392156862745098,
    "resample": 2, "size": [224, 224], "default_to_square": true"#;
const BICUBIC: &str = r#""resample": 3"#;
const SHORTER: &str = r#""size": 224, "default_to_square": false"#;
const CROPS: &str = r#""do_center_crop": true, "crop_size": 224"#;
const MAY_CROP: &str = r#""do_center_crop": false"#;
const MAY_PAD: &str = r#""do_pad": false, "pad_size": null"#;
const DETECTOR: &str = r#""size": {"shortest_edge": 800, "longest_edge": 1333}, "max_size": 1333,
    "default_to_square": false, "do_pad": true, "pad_and_return_pixel_mask": null, "pad_size": null"#;

const fn class(
    names: &'static str,
    model_types: &'static str,
    family: Family,
    statistics: Option<Statistics>,
    defaults: &'static [&'static str],
) -> Class {
    Class { names, model_types, family, statistics, defaults }
}

/// For a config that names no class and no model, and so has to state its whole recipe.
pub const UNNAMED: Class = class(
    "",
    "",
    Family::Plain,
    None,
    &[r#""size": null,
    "do_center_crop": true, "do_normalize": true, "do_flip_channel_order": false"#],
);

#[rustfmt::skip]
const CLASSES: &[Class] = {
    use Family::*;
    &[
    class("Beit", "beit data2vec-vision", Plain, Some(HALVES), &[BICUBIC, CROPS, MAY_CROP]),
    class("Bit ChineseCLIP", "bit chinese_clip dinov2 focalnet hiera pixio",
        Plain, Some(CLIP), &[BICUBIC, SHORTER, CROPS, MAY_PAD]),
    class("Blip", "blip blip-2 instructblip",
        Plain, Some(CLIP), &[BICUBIC, MAY_CROP, MAY_PAD, r#""size": [384, 384]"#]),
    class("CLIP", "aimv2 aimv2_vision_model altclip clip florence2 git groupvit kosmos-2 metaclip_2 mlcd vipllava xclip",
        Plain, Some(CLIP), &[BICUBIC, SHORTER, CROPS, MAY_PAD, r#""size": {"shortest_edge": 224}"#]),
    class("ConvNext", "convnext convnextv2 cvt regnet resnet",
        ConvNext, Some(HALVES), &[BICUBIC, SHORTER, r#""size": 384, "crop_pct": 0.875"#]),
    class("DeiT", "deit", Plain, Some(HALVES), &[BICUBIC, CROPS, MAY_PAD, r#""size": [256, 256]"#]),
    class("DepthPro", "depth_pro", DepthPro, Some(HALVES), &[r#""size": [1536, 1536]"#]),
    class("Detr ConditionalDetr DeformableDetr GroundingDino",
        "conditional_detr deformable_detr detr grounding-dino lw_detr mm-grounding-dino omdet-turbo table-transformer",
        Detr, Some(IMAGENET), &[DETECTOR]),
    class("DINOv3ViT", "dinov3_vit", Dinov3, Some(IMAGENET), &[MAY_CROP]),
    class("Donut", "donut-swin",
        Donut, Some(HALVES), &[r#""size": [1920, 2560], "do_thumbnail": true, "do_pad": true"#]),
    class("DPT", "depth_anything dpt", Dpt, Some(HALVES), &[BICUBIC, MAY_CROP,
        r#""size": [384, 384], "keep_aspect_ratio": false, "ensure_multiple_of": 1, "do_pad": false, "size_divisor": null"#]),
    class("EfficientNet", "align efficientnet", Plain, Some(HALVES), &[BICUBIC, MAY_CROP,
        r#""size": [346, 346], "crop_size": 289, "rescale_offset": false, "include_top": true"#]),
    class("Gemma3", "gemma3 shieldgemma2 t5gemma2 t5gemma2_encoder", Plain, Some(HALVES), &[]),
    class("GLPN", "glpn", Glpn, None, &[r#""size_divisor": 32"#]),
    class("Janus DeepseekVL", "deepseek_vl janus",
        Janus, Some(CLIP), &[BICUBIC, r#""size": [384, 384], "min_size": 14, "do_pad": true, "background_color": null"#]),
    class("LayoutLMv3", "layoutlmv3 udop", Plain, Some(HALVES), &[MAY_CROP]),
    class("Levit", "levit", Levit, Some(IMAGENET), &[BICUBIC, SHORTER, CROPS, MAY_PAD]),
    class("Llava", "llava", Llava, Some(CLIP), &[BICUBIC, SHORTER, CROPS, r#""do_pad": false"#]),
    class("MaskFormer Mask2Former", "mask2former maskformer", MaskFormer, Some(IMAGENET), &[SHORTER,
        r#""size": {"shortest_edge": 800, "longest_edge": 1333}, "max_size": null, "size_divisor": 32, "pad_size": null"#]),
    class("MobileNetV1 MobileNetV2", "mobilenet_v1 mobilenet_v2", Plain, Some(HALVES), &[SHORTER, CROPS, r#""size": 256"#]),
    class("MobileViT", "mobilevit mobilevitv2", Plain, None, &[BICUBIC, SHORTER, CROPS,
        r#""crop_size": 256, "do_flip_channel_order": true"#]),
    class("Owlv2", "owlv2", Owlv2, Some(CLIP), &[r#""size": [960, 960], "do_pad": true, "rescale": null"#]),
    class("OwlViT", "owlvit", Plain, Some(CLIP), &[BICUBIC, MAY_CROP, MAY_PAD,
        r#""size": [768, 768], "crop_size": 768, "rescale": null"#]),
    class("PoolFormer", "poolformer", PoolFormer, Some(IMAGENET), &[BICUBIC, SHORTER, CROPS, MAY_PAD,
        r#""crop_pct": 0.9, "do_resize_and_center_crop": true"#]),
    class("Pvt", "pvt pvt_v2", Plain, Some(IMAGENET), &[BICUBIC, MAY_CROP, MAY_PAD]),
    class("RfDetr", "rf_detr", RfDetr, Some(IMAGENET), &[DETECTOR]),
    class("RTDetr", "deimv2 rt_detr", RtDetr, Some(IMAGENET), &[SHORTER, MAY_PAD, r#""size": [640, 640], "do_normalize": false"#]),
    class("Sam", "sam sam_hq", Sam, Some(IMAGENET), &[MAY_CROP, r#""size": {"longest_edge": 1024}, "do_pad": true, "pad_size": 1024"#]),
    class("Sam2", "edgetam sam2 sam2_video", Plain, Some(IMAGENET), &[MAY_CROP, MAY_PAD, r#""size": [1024, 1024]"#]),
    class("Sam3", "sam3 sam3_lite_text sam3_tracker sam3_tracker_video sam3_video",
        Plain, Some(HALVES), &[MAY_CROP, MAY_PAD, r#""size": [1008, 1008]"#]),
    class("Segformer", "segformer upernet", Plain, Some(IMAGENET), &[r#""size": [512, 512]"#]),
    class("Siglip", "colpali gemma3n paligemma siglip",
        Plain, Some(HALVES), &[BICUBIC, MAY_CROP, MAY_PAD, r#""default_to_square": false"#]),
    class("Swin2SR", "swin2sr", Swin2Sr, None, &[r#""do_resize": false, "do_pad": true, "pad_size": null, "size_divisor": 8"#]),
    class("TextNet", "textnet", TextNet, Some(IMAGENET), &[SHORTER, CROPS, MAY_CROP, r#""size": 640, "size_divisor": 32"#]),
    class("Vilt", "vilt", Vilt, Some(HALVES), &[BICUBIC, SHORTER, r#""size": 384, "size_divisor": 32, "do_pad": true"#]),
    class("ViT", "clipseg dinat ijepa mgp-str swiftformer swin swinv2 trocr vit vit_mae vit_msn",
        Plain, Some(HALVES), &[MAY_CROP, MAY_PAD]),
    class("Yolos", "yolos", Yolos, Some(IMAGENET), &[DETECTOR]),
    ]
};

impl Class {
    /// Takes each spelling that a release of transformers has saved.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.strip_suffix("Fast").or(name.strip_suffix("Pil")).unwrap_or(name);
        let name = name.strip_suffix("ImageProcessor").or(name.strip_suffix("FeatureExtractor"))?;
        CLASSES.iter().find(|class| class.names.split(' ').any(|own| own == name))
    }

    pub fn of_model(model_type: &str) -> Option<&'static Self> {
        CLASSES.iter().find(|class| class.model_types.split(' ').any(|own| own == model_type))
    }

    /// A processor such as `Blip2Processor` is named after its model, `blip-2`.
    pub fn of_processor(name: &str) -> Option<&'static Self> {
        let name = name.strip_suffix("Processor")?;
        let is_named = |model: &str| model.replace(['-', '_'], "").eq_ignore_ascii_case(name);
        CLASSES.iter().find(|class| class.model_types.split(' ').any(is_named))
    }

    pub fn defaults(&self) -> serde_json::Result<Map<String, Value>> {
        let statistics = self.statistics.map(|[mean, deviation]| {
            format!(r#""do_normalize": true, "image_mean": {mean:?}, "image_std": {deviation:?}"#)
        });
        let members = [COMMON].into_iter().chain(statistics.as_deref());
        let members = Vec::from_iter(members.chain(self.defaults.iter().copied()));
        serde_json::from_str(&format!("{{{}}}", members.join(",")))
    }
}
