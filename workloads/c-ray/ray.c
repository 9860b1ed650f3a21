/* A threaded ray tracer for spheres, with C-Ray's options and scene format.
 * usage: ray -t THREADS -s WIDTHxHEIGHT -r RAYS -i SCENE -o IMAGE.ppm
 *
 *   s x y z radius red green blue shininess reflectivity
 *   l x y z
 *   c x y z field-of-view target-x target-y target-z
 */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_SPHERES = 100000, MOST_LIGHTS = 64, MOST_THREADS = 4096, BOUNCES = 5 };
#define NEAR 1e-6 /* keeps a ray from hitting the surface that it leaves */

typedef struct {
    double x, y, z;
} Vec;

typedef struct {
    Vec centre, colour;
    double radius, shininess, reflectivity;
} Sphere;

static Sphere spheres[MOST_SPHERES];
static Vec lights[MOST_LIGHTS], eye, target;
static int sphere_count, light_count, width = 800, height = 600, rays = 1, next_row;
static double view_degrees;
static unsigned char *image;

static Vec along(Vec a, double t, Vec b) { return (Vec){a.x + t * b.x, a.y + t * b.y, a.z + t * b.z}; }
static Vec minus(Vec a, Vec b) { return along(a, -1, b); }
static double dot(Vec a, Vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static Vec unit(Vec a) { return along((Vec){0, 0, 0}, 1 / sqrt(dot(a, a)), a); }
static Vec cross(Vec a, Vec b)
{
    return (Vec){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

static void fail(const char *what, const char *detail)
{
    fprintf(stderr, "ray: %s%s\n", what, detail);
    exit(1);
}

/* The nearest sphere within *reach along a unit direction; *reach becomes its distance. */
static const Sphere *nearest(Vec from, Vec direction, double *reach)
{
    const Sphere *hit = NULL;
    for (const Sphere *s = spheres; s < spheres + sphere_count; s++) {
        Vec offset = minus(s->centre, from);
        double middle = dot(offset, direction);
        double square = middle * middle - dot(offset, offset) + s->radius * s->radius;
        if (square < 0)
            continue;
        double half = sqrt(square), distance = middle - half > NEAR ? middle - half : middle + half;
        if (distance > NEAR && distance < *reach) {
            *reach = distance;
            hit = s;
        }
    }
    return hit;
}

/* Phong shading, with shadows and mirror reflections. */
static Vec trace(Vec from, Vec direction, int bounces)
{
    Vec colour = {0, 0, 0};
    double distance = INFINITY;
    const Sphere *s = nearest(from, direction, &distance);
    if (!s)
        return colour;
    Vec point = along(from, distance, direction), normal = unit(minus(point, s->centre));
    Vec mirrored = along(direction, -2 * dot(direction, normal), normal);
    for (int i = 0; i < light_count; i++) {
        Vec offset = minus(lights[i], point), to_light = unit(offset);
        double reach = dot(offset, to_light);
        if (nearest(point, to_light, &reach))
            continue;
        double glint = s->shininess > 0 ? pow(fmax(dot(mirrored, to_light), 0), s->shininess) : 0;
        colour = along(colour, fmax(dot(normal, to_light), 0), s->colour);
        colour = along(colour, glint, (Vec){1, 1, 1});
    }
    if (s->reflectivity > 0 && bounces > 1)
        colour = along(colour, s->reflectivity, trace(point, mirrored, bounces - 1));
    return colour;
}

/* Threads take rows in turn. The image does not depend on who drew what. */
static void *render(void *unused)
{
    Vec ahead = unit(minus(target, eye)), right = unit(cross((Vec){0, 1, 0}, ahead));
    Vec down = cross(right, ahead);
    double pitch = 2 * tan(view_degrees * M_PI / 360) / height;
    for (int y; (y = __sync_fetch_and_add(&next_row, 1)) < height;)
        for (int x = 0; x < width; x++) {
            Vec sum = {0, 0, 0};
            for (int ray = 0; ray < rays; ray++) {
                /* A golden-ratio lattice spreads the rays evenly over the pixel. */
                double u = x + (ray + 0.5) / rays, v = y + fmod(0.5 + 0.618034 * ray, 1);
                Vec direction = along(ahead, (u - width / 2.0) * pitch, right);
                direction = unit(along(direction, (v - height / 2.0) * pitch, down));
                sum = along(sum, 1.0 / rays, trace(eye, direction, BOUNCES));
            }
            unsigned char *pixel = image + 3 * ((size_t)y * width + x);
            pixel[0] = 255 * fmin(sum.x, 1);
            pixel[1] = 255 * fmin(sum.y, 1);
            pixel[2] = 255 * fmin(sum.z, 1);
        }
    return unused;
}

static void read_scene(FILE *file)
{
    for (char *line = NULL; getline(&line, &(size_t){0}, file) > 0; free(line), line = NULL) {
        double v[9];
        char kind = '#';
        int count = sscanf(line, " %c %lf %lf %lf %lf %lf %lf %lf %lf %lf", &kind, v, v + 1, v + 2,
                           v + 3, v + 4, v + 5, v + 6, v + 7, v + 8);
        if (kind == 's' && count == 10 && sphere_count < MOST_SPHERES)
            spheres[sphere_count++] = (Sphere){{v[0], v[1], v[2]}, {v[4], v[5], v[6]}, v[3], v[7], v[8]};
        else if (kind == 'l' && count == 4 && light_count < MOST_LIGHTS)
            lights[light_count++] = (Vec){v[0], v[1], v[2]};
        else if (kind == 'c' && count == 8) {
            eye = (Vec){v[0], v[1], v[2]};
            view_degrees = v[3];
            target = (Vec){v[4], v[5], v[6]};
        } else if (kind != '#')
            fail("expected a sphere (100,000 at most), a light (64) or a camera, not: ", line);
    }
    if (!sphere_count || !light_count || view_degrees <= 0)
        fail("the scene needs a sphere, a light and a camera", "");
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

int main(int argc, char **argv)
{
    FILE *scene = stdin, *out = stdout;
    int threads = 1;
    for (int option; (option = getopt(argc, argv, "t:s:r:i:o:")) != -1;) {
        if (option == 't')
            threads = atoi(optarg);
        else if (option == 'r')
            rays = atoi(optarg);
        else if (option == '?' || (option == 's' && sscanf(optarg, "%dx%d", &width, &height) != 2))
            fail("usage: ray -t THREADS -s WIDTHxHEIGHT -r RAYS -i SCENE -o IMAGE.ppm", "");
        else if ((option == 'i' && !(scene = fopen(optarg, "r"))) ||
                 (option == 'o' && !(out = fopen(optarg, "wb"))))
            fail("cannot open ", optarg);
    }
    if (threads < 1 || threads > MOST_THREADS || rays < 1 || width < 1 || height < 1)
        fail("threads, rays, width and height must be positive, with 4,096 threads at most", "");
    read_scene(scene);
    size_t bytes = (size_t)3 * width * height, lit = 0;
    if (!(image = malloc(bytes)))
        fail("not enough memory for the image", "");

    pthread_t ids[threads];
    double start_s = now_s();
    for (int i = 0; i < threads; i++)
        if (pthread_create(&ids[i], NULL, render, NULL))
            fail("cannot start a thread", "");
    for (int i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
    long took_ms = lround(1000 * (now_s() - start_s));

    while (lit < bytes && !image[lit])
        lit++;
    if (lit == bytes)
        fail("the image is all black: point the camera at something lit", "");
    fprintf(out, "P6\n%d %d\n255\n", width, height);
    if (fwrite(image, 1, bytes, out) != bytes || fclose(out))
        fail("cannot write the image", "");
    fprintf(stderr, "Rendering took: %ld seconds (%ld milliseconds)\n", took_ms / 1000, took_ms);
    return 0;
}
