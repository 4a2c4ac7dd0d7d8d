"""Seeded dates, points and shapes, each written in one of the ways that OpenSearch accepts.

A known value is formatted here, with no help from the product's parsers. A `Dialect` is one field's mapping
and the way to write values into it:

    dialect = random_date_dialect(rng)
    written, expected = dialect.spell(rng)

`expected` is time since 1970 in the type's unit for a date, and little-endian WKB for a point or a shape.
Every dialect works on every supported OpenSearch.
"""

import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import shapely

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Spelling(NamedTuple):
    written: Any
    expected: int | bytes


@dataclass(frozen=True)
class Dialect:
    mapping: dict
    spell: Callable[[random.Random], Spelling]


# ---- Dates

# A template is strftime's, with these added: {ms} {us} {ns} fractions, {offset} +01:00, {z} that or Z,
# {region}, {d} {m} {h} unpadded, {month} {mon} {day} {dy} names, {half} AM or PM.
_ISO = "%Y-%m-%dT%H:%M:%S"
_TWINNED = {  # each also has a strict_ twin
    "date": ["%Y-%m-%d"],
    "date_hour": ["%Y-%m-%dT%H"],
    "date_hour_minute": ["%Y-%m-%dT%H:%M"],
    "date_hour_minute_second": [_ISO],
    "date_hour_minute_second_fraction": [_ISO + ".{ns}"],
    "date_hour_minute_second_millis": [_ISO + ".{ms}"],
    "date_optional_time": ["%Y-%m", "%Y-%m-%d", "%Y-%m-%dT%H:%M", _ISO + ".{us}{z}", _ISO + "%z"],
    "date_time": [_ISO + ".{ms}{z}", _ISO + ".{ns}%z"],
    "date_time_no_millis": [_ISO + "{z}", _ISO + "{region}"],
    "hour": ["%H"],
    "hour_minute": ["%H:%M"],
    "hour_minute_second": ["%H:%M:%S"],
    "hour_minute_second_fraction": ["%H:%M:%S.{us}"],
    "hour_minute_second_millis": ["%H:%M:%S.{ms}"],
    "ordinal_date": ["%Y-%j"],
    "ordinal_date_time": ["%Y-%jT%H:%M:%S.{ms}{z}"],
    "ordinal_date_time_no_millis": ["%Y-%jT%H:%M:%S%z"],
    "time": ["%H:%M:%S.{ms}Z"],
    "time_no_millis": ["%H:%M:%SZ"],
    "t_time": ["T%H:%M:%S.{ms}Z"],
    "t_time_no_millis": ["T%H:%M:%SZ"],
    "week_date": ["%G-W%V-%u"],
    "week_date_time": ["%G-W%V-%uT%H:%M:%S.{ms}{z}"],
    "week_date_time_no_millis": ["%G-W%V-%uT%H:%M:%S{z}"],
    "basic_week_date": ["%GW%V%u"],
    "basic_week_date_time": ["%GW%V%uT%H%M%S.{ms}%z"],
    "basic_week_date_time_no_millis": ["%GW%V%uT%H%M%S{z}"],
    "weekyear": ["%G"],
    "weekyear_week": ["%G-W%V"],
    "weekyear_week_day": ["%G-W%V-%u"],
    "year": ["%Y"],
    "year_month": ["%Y-%m"],
    "year_month_day": ["%Y-%m-%d"],
}
_DEFAULT_TEMPLATES = ["%Y-%m-%d", _ISO, _ISO + "{z}", _ISO + ".{ms}{z}", _ISO + ",{ns}%z", "millis"]
_TEMPLATES = {
    None: _DEFAULT_TEMPLATES,
    **_TWINNED,
    **{f"strict_{name}": templates for name, templates in _TWINNED.items()},
    "strict_date_optional_time_nanos": ["%Y-%m-%d", _ISO + ".{ns}{z}"],
    "iso8601": ["%Y", "%Y-%m-%dT%H{z}", _ISO + ",{ms}{z}"],
    "rfc3339_lenient": ["%Y-%m", "%Y-%m-%d %H:%M{z}", "%Y-%m-%dt%H:%M:%S.{us}z"],
    "basic_date": ["%Y%m%d"],
    "basic_date_time": ["%Y%m%dT%H%M%S.{ms}%z"],
    "basic_date_time_no_millis": ["%Y%m%dT%H%M%S{z}"],
    "basic_ordinal_date": ["%Y%j"],
    "basic_ordinal_date_time": ["%Y%jT%H%M%S.{ms}{z}"],
    "basic_ordinal_date_time_no_millis": ["%Y%jT%H%M%S%z"],
    "basic_time": ["%H%M%S.{ms}Z"],
    "basic_time_no_millis": ["%H%M%SZ"],
    "basic_t_time": ["T%H%M%S.{ms}Z"],
    "basic_t_time_no_millis": ["T%H%M%SZ"],
    "week_year": ["%G"],
    "dateOptionalTime": ["%Y-{m}-{d}", _ISO + "{z}"],
    "strictDateHourMinuteSecond": [_ISO],
    "epoch_millis": ["millis", "millis.fraction"],
    "epoch_second": ["seconds", "seconds.fraction"],
    "yyyy-MM-dd HH:mm:ss": ["%Y-%m-%d %H:%M:%S"],
    "8uuuu/MM/dd HH:mm:ss.SSSSSS": ["%Y/%m/%d %H:%M:%S.{us}"],
    "yyyyMMddHHmmssSSS": ["%Y%m%d%H%M%S{ms}"],
    "dd.MM.yy": ["%d.%m.%y"],
    "M/d/yyyy h:mm a": ["{m}/{d}/%Y {h}:%M {half}"],
    "dd/MMM/yyyy:HH:mm:ss Z": ["%d/{mon}/%Y:%H:%M:%S %z"],
    "EEE, dd MMM yyyy HH:mm:ss O": ["{dy}, %d {mon} %Y %H:%M:%S GMT{offset}"],
    "yyyy-MM-dd['T'HH:mm[:ss]][XXX]": ["%Y-%m-%d", "%Y-%m-%dT%H:%M", _ISO + "{z}"],
    "yyyy-MM-dd HH:mm VV": ["%Y-%m-%d %H:%M {region}"],
    "YYYY-'W'ww-e": ["%G-W%V-%u"],
    "yyyy-DDD HH 'o''clock'": ["%Y-%j %H o'clock"],
    "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis": ["%Y/%m/%d %H:%M:%S", "%Y/%m/%d", "millis"],
    "strict_date_time||dd-MM-uuuu||epoch_second": [_ISO + ".{ms}{z}", "%d-%m-%Y", "seconds"],
}
_NAMES = {  # months, then weekdays
    "en": "January February March April May June July August September October November December "
    "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "de": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember "
    "Montag Dienstag Mittwoch Donnerstag Freitag Samstag Sonntag",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre "
    "lundi mardi mercredi jeudi vendredi samedi dimanche",
    "es": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre "
    "lunes martes miércoles jueves viernes sábado domingo",
    "ru": "января февраля марта апреля мая июня июля августа сентября октября ноября декабря "
    "понедельник вторник среда четверг пятница суббота воскресенье",
}
_REGIONS = ["Europe/Paris", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]


def date_dialects(field_type="date"):
    """Every built-in format and some patterns and locales, for `date` or `date_nanos`."""
    dialects = [
        _date_dialect(field_type, format, None, templates) for format, templates in _TEMPLATES.items()
    ]
    for locale in ["en-US", "de", "de_DE", "fr", "es", "ru"]:
        template = "{day}, {d} {month} %Y %H:%M"
        dialects.append(_date_dialect(field_type, "EEEE, d MMMM uuuu HH:mm", locale, [template]))
    return dialects


def random_date_dialect(rng, field_type="date"):
    """One time in four, the default format."""
    dialects = date_dialects(field_type)
    return dialects[0] if rng.random() < 0.25 else rng.choice(dialects)


def _date_dialect(field_type, format, locale, templates):
    def spell(rng):
        template = rng.choice(templates)
        before_1970 = field_type == "date" and rng.random() < 0.1
        if template.startswith(("millis", "seconds")):
            written, nanos = _spell_epoch(rng, template, before_1970)
        else:
            written, nanos = _spell_date(rng, template, (locale or "en")[:2], before_1970)
        return Spelling(written, nanos // 10**6 if field_type == "date" else nanos)

    mapping = {"type": field_type, "format": format, "locale": locale}
    return Dialect({key: value for key, value in mapping.items() if value}, spell)


def _spell_epoch(rng, template, before_1970):
    digits = 6 if template.startswith("millis") else 9
    # Smaller numbers would be years in the default format.
    whole = rng.randrange(10**17, 4 * 10**18) // 10**digits
    if template.endswith("fraction"):
        fraction = rng.randrange(10**digits)
        return f"{whole}.{fraction:0{digits}}", whole * 10**digits + fraction
    whole = -whole if before_1970 else whole
    return rng.choice([whole, str(whole)]), whole * 10**digits


def _spell_date(rng, template, language, before_1970):
    def has(*marks):
        return any(mark in template for mark in marks)

    years = (
        (2000, 2099) if has("%y") else (1600, 1969) if before_1970 and not has("{region}") else (1972, 2099)
    )
    moment = datetime(rng.randint(*years), 1, 1) + timedelta(seconds=rng.randrange(365 * 86_400))
    if has("{region}"):
        moment = moment.replace(tzinfo=ZoneInfo(rng.choice(_REGIONS)))
    else:
        minutes = rng.choice([0, 0, 60, -300, 330, -30, 765]) if has("{z}", "%z", "{offset}") else 0
        moment = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))

    # Drop what the template cannot say.
    for part, marks in {"hour": ("%H", "{h}"), "minute": ("%M",), "second": ("%S",)}.items():
        moment = moment if has(*marks) else moment.replace(**{part: 0})
    if has("%G"):
        year, week, weekday = moment.isocalendar()
        day = datetime.fromisocalendar(year, week if has("%V") else 1, weekday if has("%u") else 1)
        moment = datetime.combine(day, moment.timetz())
    elif not has("%j", "%d", "{d}"):
        moment = moment.replace(day=1, month=moment.month if has("%m") else 1)
        moment = moment if has("%Y") else moment.replace(year=1970)
    digits = 9 if has("{ns}") else 6 if has("{us}") else 3 if has("{ms}") else 0
    fraction = f"{rng.randrange(10**9):09}"[:digits]

    names = _NAMES[language].split()
    month, day = names[moment.month - 1], names[12 + moment.weekday()]
    offset = re.sub("(..)$", r":\1", moment.strftime("%z"))
    written = moment.strftime(template).format(
        **dict.fromkeys(["ms", "us", "ns"], fraction),
        offset=offset,
        z=offset if moment.utcoffset() else "Z",
        region=moment.tzinfo,
        d=moment.day,
        m=moment.month,
        h=moment.hour % 12 or 12,
        half="PM" if moment.hour >= 12 else "AM",
        month=month,
        mon=month[:3],
        day=day,
        dy=day[:3],
    )
    return written, (moment - _EPOCH) // timedelta(seconds=1) * 10**9 + int(fraction.ljust(9, "0"))


# ---- Points and shapes

POINT_SPELLINGS = {
    "object": lambda lon, lat: {"lat": lat, "lon": lon},
    "object, longitude first": lambda lon, lat: {"lon": lon, "lat": lat},
    "object of strings": lambda lon, lat: {"lat": str(lat), "lon": str(lon)},
    "array": lambda lon, lat: [lon, lat],
    "text": lambda lon, lat: f"{lat},{lon}",
    "text with a space": lambda lon, lat: f"{lat}, {lon}",
    "text with a height": lambda lon, lat: f"{lat},{lon},12.5",
    "WKT": lambda lon, lat: f"POINT ({lon} {lat})",
    "WKT in lower case": lambda lon, lat: f"point({lon} {lat})",
    "WKT with a height": lambda lon, lat: f"POINT ({lon} {lat} 3)",
    "GeoJSON": lambda lon, lat: {"type": "Point", "coordinates": [lon, lat]},
    "GeoJSON with a height": lambda lon, lat: {"coordinates": [lon, lat, 7], "type": "point"},
}


def spell_point(rng):
    if rng.random() < 0.1:
        geohash, lon, lat = _random_geohash(rng)
        written = rng.choice([geohash, {"geohash": geohash}])
    else:
        lon, lat = _random_position(rng, 180, 90)
        written = rng.choice(list(POINT_SPELLINGS.values()))(lon, lat)
    return Spelling(written, _wkb(shapely.Point(lon, lat)))


POINT_DIALECT = Dialect({"type": "geo_point"}, spell_point)


def random_shape_dialect(rng):
    coerce = rng.random() < 0.3
    mapping = {"type": "geo_shape", **({"coerce": True} if coerce else {})}
    if rng.random() < 0.2:
        mapping["orientation"] = "left"
    return Dialect(mapping, lambda rng: spell_shape(rng, coerce=coerce))


def spell_shape(rng, *, coerce=False):
    """With `coerce`, for a mapping that has it, some rings are left open."""
    if rng.random() < 0.1:
        west, south = _random_position(rng, 170, 80)
        east, north = west + rng.randint(1, 9), south + rng.randint(1, 9)
        envelope = {"type": "envelope", "coordinates": [[west, north], [east, south]]}
        written = rng.choice([envelope, f"BBOX ({west}, {east}, {north}, {south})"])
        return Spelling(
            written, _wkb(shapely.Polygon([(west, south), (east, south), (east, north), (west, north)]))
        )
    shape = _random_shape(rng, nest=True)
    height = [5] if rng.random() < 0.1 else []
    writer = _ShapeWriter(rng, height, open_rings=coerce and rng.random() < 0.5)
    return Spelling(rng.choice([writer.geojson, writer.wkt])(shape), _wkb(shape))


@dataclass
class _ShapeWriter:
    rng: random.Random
    height: list
    open_rings: bool

    def geojson(self, shape):
        entries = [("type", self._name(shape))]
        if shape.geom_type == "GeometryCollection":
            entries.append(("geometries", [self.geojson(member) for member in shape.geoms]))
        else:
            entries.append(("coordinates", self._coordinates(shape)))
        if shape.geom_type == "Polygon" and not self.open_rings and self.rng.random() < 0.2:
            entries.append(("orientation", self.rng.choice(["left", "ccw", "Clockwise"])))
        return dict(self.rng.sample(entries, len(entries)))

    def wkt(self, shape):
        comma = self.rng.choice([",", ", "])

        def nest(items):
            return (
                f"({comma.join(map(nest, items))})"
                if isinstance(items[0], list)
                else " ".join(map(str, items))
            )

        if shape.geom_type == "GeometryCollection":
            body = f"({comma.join(map(self.wkt, shape.geoms))})"
        else:
            coordinates = self._coordinates(shape)
            body = nest([coordinates] if shape.geom_type == "Point" else coordinates)
        return self._name(shape) + self.rng.choice(["", " "]) + body

    def _name(self, shape):
        return self.rng.choice([str, str.lower, str.upper])(shape.geom_type)

    def _coordinates(self, shape):
        if hasattr(shape, "geoms"):
            return [self._coordinates(member) for member in shape.geoms]
        if shape.geom_type == "Polygon":
            rings = [self._coordinates(ring) for ring in (shape.exterior, *shape.interiors)]
            return [ring[:-1] for ring in rings] if self.open_rings else rings
        path = [[*position, *self.height] for position in shape.coords]
        return path[0] if shape.geom_type == "Point" else path


def _random_shape(rng, *, nest):
    def point():
        return shapely.Point(_random_position(rng, 180, 90))

    def line():
        return shapely.LineString([_random_position(rng, 180, 90) for _ in range(rng.randint(2, 5))])

    def polygon():
        lon, lat = _random_position(rng, 170, 80)

        def ring(least, most):
            corners = rng.randint(4, 7)
            turns = [(2 * math.pi * corner / corners, rng.uniform(least, most)) for corner in range(corners)]
            path = [
                (round(lon + r * math.cos(turn), 5) + 0, round(lat + r * math.sin(turn), 5) + 0)
                for turn, r in turns
            ]
            return path[:: rng.choice([1, -1])]

        return shapely.Polygon(ring(4, 8), [ring(1, 2)] if rng.random() < 0.3 else [])

    def several(collect, make):
        return lambda: collect([make() for _ in range(rng.randint(1, 3))])

    makers = [point, line, polygon, polygon, several(shapely.MultiPoint, point)]
    makers += [several(shapely.MultiLineString, line), several(shapely.MultiPolygon, polygon)]
    if nest:
        makers.append(
            several(shapely.GeometryCollection, lambda: _random_shape(rng, nest=rng.random() < 0.3))
        )
    return rng.choice(makers)()


def _random_position(rng, most_lon, most_lat):
    """Whole numbers, short decimals or full doubles. Adding zero avoids -0."""
    digits = rng.choice([None, 2, 6, 6, 20])
    return tuple(round(rng.uniform(-most, most), digits) + 0 for most in (most_lon, most_lat))


def _random_geohash(rng):
    """A cell and its south-west corner, found by halving the globe."""
    length = rng.randint(1, 12)
    corner, size = [-180.0, -90.0], [360.0, 180.0]
    bits = [rng.randrange(2) for _ in range(5 * length)]
    for position, bit in enumerate(bits):
        size[position % 2] /= 2
        corner[position % 2] += bit * size[position % 2]
    digits = [int("".join(map(str, bits[start : start + 5])), 2) for start in range(0, len(bits), 5)]
    return "".join("0123456789bcdefghjkmnpqrstuvwxyz"[digit] for digit in digits), *corner


def _wkb(shape):
    return shapely.to_wkb(shape, byte_order=1, flavor="iso")
