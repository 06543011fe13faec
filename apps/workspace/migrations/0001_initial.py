import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
    ]

    operations = [
        migrations.CreateModel(
            name='Leftover',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('place', models.CharField(choices=[('store', 'Store'), ('home', 'Home')])),
                ('path', models.CharField()),
                ('due', models.DateTimeField(default=django.utils.timezone.now, help_text='It is not removed before then.')),
                ('problem', models.TextField(blank=True, help_text='Why the last try failed.')),
            ],
        ),
    ]
