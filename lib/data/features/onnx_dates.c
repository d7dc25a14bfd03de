/* Writes the arithmetic of calendar.h as ONNX operators. Mod takes the sign of its divisor, so
 * nothing after the first Mod is negative, and it does not matter that Div rounds towards 0. */
#include "data/features/onnx_dates.h"

static const char *with(struct onnx_builder *b, const char *x, const char *op, int64_t constant) {
    return onnx_op(b, op, x, onnx_int(b, constant));
}

/* (4 * day + 3) % period / 4 */
static const char *day_within(struct onnx_builder *b, const char *day, int64_t period) {
    const char *quarters = with(b, with(b, day, "Mul", 4), "Add", 3);
    return with(b, with(b, quarters, "Mod", period), "Div", 4);
}

static const char *month_of(struct onnx_builder *b, const char *day_of_era) {
    const char *day = day_within(b, day_within(b, day_of_era, ERA_DAYS), FOUR_YEARS_DAYS);
    const char *month = with(b, with(b, with(b, day, "Mul", 5), "Add", 2), "Div", FIVE_MONTHS_DAYS);
    return with(b, with(b, month, "Add", ERA_FIRST_MONTH), "Mod", 12);
}

void onnx_write_date_ids(struct onnx_builder *b, const char *ids[CALENDAR_PARTS], const char *x) {
    const char *second = onnx_cast(b, onnx_op(b, "Floor", x), ONNX_INT64);
    second = with(b, second, "Sub", (int64_t)ERA_FIRST_UNIX_DAY * DAY_SECONDS);
    second = with(b, second, "Mod", (int64_t)ERA_DAYS * DAY_SECONDS);
    const char *day = with(b, second, "Div", DAY_SECONDS);
    ids[CALENDAR_MONTH] = month_of(b, day);
    ids[CALENDAR_WEEKDAY] = with(b, with(b, day, "Add", ERA_FIRST_WEEKDAY), "Mod", 7);
    ids[CALENDAR_HOUR] = with(b, with(b, second, "Div", HOUR_SECONDS), "Mod", 24);
    for (size_t i = 0; i < CALENDAR_PARTS; i++)
        ids[i] = onnx_cast(b, with(b, ids[i], "Add", 1), ONNX_FLOAT);
}

const char *onnx_write_phase(struct onnx_builder *b, const struct date_cycle *cycle,
                             const char *x) {
    const char *parts = onnx_double(b, (double)cycle->parts);
    const char *turns = onnx_op(b, "Div", x, onnx_double(b, cycle->seconds));
    const char *fraction = onnx_op(b, "Sub", turns, onnx_op(b, "Floor", turns));
    const char *part = onnx_op(b, "Floor", onnx_op(b, "Mul", parts, fraction));
    const char *id = onnx_op(b, "Min", onnx_op(b, "Add", part, onnx_double(b, 1)), parts);
    return onnx_cast(b, id, ONNX_FLOAT);
}
